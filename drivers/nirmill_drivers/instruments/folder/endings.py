"""Tells whether a text file's last scan may be unfinished. Other formats show that by failing."""

import codecs
import re
from statistics import median
from typing import NamedTuple

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.spectra import AXIS_TOLERANCE_NM, Spectra

_NUMBER = re.compile(rb"-?\d*[.,]\d*(?:[eE][-+]?\d*)?|-?\d+")
_SEPARATOR = re.compile(rb'[;\t "]+')
_TAIL_BYTES = 2000
_NEIGHBOURS = 30
# Digits beyond this many characters change no result.
_ENOUGH_CHARACTERS = 9
# A whole last point bends the spectrum no more than this many times the sharpest bend before it.
_BEND_RATIO = 3
#: In units of settle_s: the wait for a scan whose line has no end, and for one that seems cut.
OPEN_REST, _CUT_REST = 5, 30
_LEAST_CUT_REST_S = 30.0


class Ending(NamedTuple):
    """How a file ends. The default is a finished one.

    Attributes
    ----------
    is_open : the last line has no end, which some programs never write
    seems_cut : the writer has probably stalled
    lacks_points : lines may be missing from the end of every scan in the file
    is_damaged : if the last scan is taken as it stands, it must give no pass
    """

    is_open: bool = False
    seems_cut: bool = False
    lacks_points: bool = False
    is_damaged: bool = False

    def rest_s(self, settle_s: float) -> float:
        """Return how long a scan with this ending must stay the same before it is taken."""
        if self.seems_cut:
            return max(_CUT_REST * settle_s, _LEAST_CUT_REST_S)
        return settle_s * (OPEN_REST if self.is_open else 1)


def as_text(data: bytes) -> bytes | None:
    """Return a text file's bytes, UTF-16 without its zeros; None for a binary file."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.replace(b"\0", b"")
    return None if b"\0" in data[:512] else data


def is_open(text: bytes) -> bool:
    # JCAMP-DX ends in "##END=", and DOS files in Ctrl-Z.
    return text[-1:] not in b"\r\n=\x1a"


def ending_of(
    text: bytes, last: Spectra, usual_points: float, needed_nm: tuple[float, float] | None
) -> Ending:
    """Judge a file whose last block of scans is ``last``."""
    lines, axis = max(text.count(b"\n"), text.count(b"\r")) + 1, last.wavelengths_nm
    has_point_per_line = lines >= len(axis) and lines > 2 * len(last)
    is_shorter = has_point_per_line and len(axis) < usual_points
    first_nm, last_nm = needed_nm or axis[[0, -1]]
    is_narrow = axis[0] > first_nm + AXIS_TOLERANCE_NM or axis[-1] < last_nm - AXIS_TOLERANCE_NM
    lacks_points = is_shorter or (has_point_per_line and not usual_points and bool(is_narrow))
    if not is_open(text):
        return Ending(False, lacks_points, lacks_points, is_shorter)
    is_rough = _ends_roughly(last.values[-1]) or _ends_roughly(last.values[-1][::-1])
    seems_cut = lacks_points or is_rough or _lacks_digits(text)
    return Ending(True, seems_cut, lacks_points, is_shorter or is_rough)


def _ends_roughly(values: Floats) -> bool:
    """Whether the last point is missing, or too far off its neighbours' course to be whole."""
    if not np.isfinite(values[-1]):
        return True
    bends = np.abs(np.diff(values[-_NEIGHBOURS:], 2))
    return len(bends) > 3 and bool(bends[-1] > _BEND_RATIO * bends[:-1].max() + 1e-6)


def _lacks_digits(text: bytes) -> bool:
    """Whether the last number is clearly shorter than those before it."""
    *lines, last_line = text[-_TAIL_BYTES:].splitlines()
    cells = _cells(last_line)
    # With a point on each line, the neighbours stand above it and not beside it.
    before = cells[-_NEIGHBOURS:-1] if len(cells) > 3 else [_cells(it)[-1] for it in lines[1:]]
    lengths = [len(cell) for cell in before if _NUMBER.fullmatch(cell)]
    if not lengths or not (cells[-1] == b"" or _NUMBER.fullmatch(cells[-1])):
        return False
    # One digit less is too often just a trailing zero that was left out.
    return len(cells[-1]) < min(median(lengths), _ENOUGH_CHARACTERS) - 1


def _cells(line: bytes) -> list[bytes]:
    line = line.strip(b' "')
    has_decimal_commas = b"." not in line and _SEPARATOR.search(line)
    return _SEPARATOR.split(line if has_decimal_commas else line.replace(b",", b";"))
