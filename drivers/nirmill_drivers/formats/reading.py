"""Finds the files, hands each to the reader of its format, and joins the results."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.hints import NO_HINTS, Hints
from nirmill_drivers.formats.meaning import settle
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.table import stack_columns
from nirmill_drivers.plugins import load
from nirmill_drivers.spectra import AXIS_TOLERANCE_NM, Spectra


class Format(NamedTuple):
    """A module here whose ``read(source)`` yields blocks, and how its files begin and end."""

    module: str
    signature: bytes
    suffixes: str
    extra: str | None = None


# The first match wins. Names prove little (OPUS counts .0, .1 ...), so they only filter folders.
FORMATS = (
    Format("vendors.opus", rb"\n\n\xfe\xfe", r"\d+"),
    Format("vendors.omnic", rb"Spectral Data File", "spa"),
    Format("vendors.nirscan.dat", rb"tpl\0", "dat"),
    Format(
        "vendors.jcamp.blocks",
        rb"(?i)(\xef\xbb\xbf)?(\s|\$\$[^\r\n]*+)*+## ?(TITLE|JCAMP)",
        "j?dx|jcm|jcamp",
    ),
    Format("vendors.spc", rb"(?s)(?!PK\x03\x04).[KLM].{0,254}\0", "spc", "formats"),
    Format("tables.spectra_table", b"", "csv|tsv|txt|dpt|prn|asc|xls[xmb]?|ods"),
)
_SUFFIXES = re.compile("|".join(kind.suffixes for kind in FORMATS), re.IGNORECASE)


def read_each(paths: Iterable[Path], hints: Hints = NO_HINTS) -> list[Spectra]:
    """Read files and folders; each result keeps the axis, unit and quantity of its file."""
    sources = (Source.read(file) for path in paths for file in _files(Path(path)))
    return [spectra for source in sources for spectra in read_source(source, hints)]


def read_spectra(paths: Iterable[Path], hints: Hints = NO_HINTS) -> Spectra:
    """Read files and folders as one set of scans."""
    return join(read_each(paths, hints))


def read_source(source: Source, hints: Hints) -> list[Spectra]:
    kind = next(kind for kind in FORMATS if re.match(kind.signature, source.data[:4096]))
    blocks = load(f"nirmill_drivers.formats.{kind.module}:read", kind.extra)(source)
    return [settle(block, hints, str(source.path)) for block in blocks]


def join(parts: Sequence[Spectra]) -> Spectra:
    """Stack scans on the first part's axis, within the range that all of them cover.

    Where the parts differ in axis or quantity, the result is absorbance in nm.
    """
    first = parts[0]
    if len(parts) == 1:
        return first
    samples = [sample for part in parts for sample in part.samples]
    columns = stack_columns([(len(part), part.columns) for part in parts])
    others = len({part.origin for part in parts}) - 1
    origin = f"{first.origin} and {others} more" if others else first.origin
    if all(_alike(first, part) for part in parts):
        values = np.concatenate([part.values for part in parts])
        return Spectra(values, first.axis, samples, first.unit, first.quantity, columns, origin)
    axis = _common_axis(parts)
    values = np.concatenate([part.absorbance(axis) for part in parts])
    return Spectra(values, axis, samples, columns=columns, origin=origin)


def spectra_files(folder: Path) -> Iterator[Path]:
    """Yield what may be spectra in a folder and below it, ``scan2`` before ``scan10``."""
    for path in sorted(folder.iterdir(), key=_natural_order):
        # Hidden files, and the lock files of open workbooks.
        if path.name.startswith((".", "~$")):
            continue
        if path.is_dir():
            if not path.is_symlink():
                yield from spectra_files(path)
        elif _SUFFIXES.fullmatch(path.suffix[1:]) and path.is_file():
            yield path


def _files(path: Path) -> list[Path]:
    files = list(spectra_files(path)) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path}: there are no spectra files in this folder; name the files")
    return files


def _natural_order(path: Path) -> tuple[list[int | str], str]:
    pieces = re.split(r"([0-9]+)", path.name.casefold())
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], path.name


def _alike(one: Spectra, other: Spectra) -> bool:
    same_kind = (one.unit, one.quantity, one.axis.shape) == (
        other.unit,
        other.quantity,
        other.axis.shape,
    )
    return same_kind and np.allclose(one.axis, other.axis, rtol=5e-6, atol=0)


def _common_axis(parts: Sequence[Spectra]) -> Floats:
    latest = max(parts, key=lambda part: part.wavelengths_nm[0])
    earliest = min(parts, key=lambda part: part.wavelengths_nm[-1])
    low, high = latest.wavelengths_nm[0], earliest.wavelengths_nm[-1]
    own = parts[0].wavelengths_nm
    axis: Floats = own[(own >= low - AXIS_TOLERANCE_NM) & (own <= high + AXIS_TOLERANCE_NM)]
    if len(axis) < 3:
        raise InputError(
            f"{earliest.origin} ends at {high:.6g} nm and {latest.origin} starts at {low:.6g} nm, "
            "so they share no range; use files from one kind of instrument"
        )
    return axis
