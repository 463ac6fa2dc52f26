"""Finds the files of spectra in folders, and reads each with the reader of its format."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.hints import NO_HINTS, Hints
from nirmill_drivers.formats.joining import join, origin_of
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.meaning.settle import settle
from nirmill_drivers.formats.registry import format_of, formats
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.vendors.nirscan_exports import without_copies
from nirmill_drivers.spectra import Spectra
from nirmill_drivers.text import counted

_MOST_NOTES = 10
# All kinds of programs use these endings, and many NIRscan .dat files cannot be decoded.
_COMMON_SUFFIXES = (".dat", ".nir", ".cal", ".mat")


def spectra_files(folder: Path) -> Iterator[Path]:
    """Yield what may be spectra in a folder and below it, ``scan2`` before ``scan10``.

    Raises
    ------
    OSError
        If ``folder`` itself cannot be listed. A subfolder that cannot is passed over.
    """
    suffixes = re.compile("|".join(kind.suffixes for kind in formats()), re.IGNORECASE)
    # Hidden files, and the lock files of open workbooks.
    paths = [path for path in folder.iterdir() if not path.name.startswith((".", "~$"))]
    for path in without_copies(sorted(paths, key=_natural_order)):
        try:
            if path.is_dir():
                if not path.is_symlink():
                    yield from spectra_files(path)
            elif suffixes.fullmatch(path.suffix[1:]) and path.is_file():
                yield path
        except OSError as error:
            note(f"Passed over {path}: {error.strerror}.")


def _natural_order(path: Path) -> tuple[list[int | str], str]:
    pieces = re.split(r"([0-9]+)", path.name.casefold())
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], path.name


class _Part(NamedTuple):
    """Scans, what was concluded about them, and why the instrument rejected them, if it did."""

    spectra: Spectra
    conclusions: str
    fault: str


def read_each(paths: Iterable[Path], hints: Hints = NO_HINTS) -> list[Spectra]:
    """Read files and folders; each result keeps the axis, unit and quantity of its file."""
    parts = [part for path in paths for part in _read_path(Path(path), hints)]
    if parts and all(part.fault for part in parts):
        raise InputError(
            "faulty_scan",
            "{origin}: {fault}; scan the sample again",
            origin=parts[0].spectra.origin,
            fault=parts[0].fault,
        )
    return _announced(parts)


def read_spectra(paths: Iterable[Path], hints: Hints = NO_HINTS) -> Spectra:
    """Read files and folders as one set of scans."""
    return join(read_each(paths, hints))


def read_source(source: Source, hints: Hints) -> list[Spectra]:
    """Read one file's bytes. A scan that its instrument rejected has only NaN."""
    return _announced(_read(source, hints))


def _read_path(path: Path, hints: Hints) -> list[_Part]:
    if not path.is_dir():
        return _read(Source.read(path), hints)
    parts: list[_Part] = []
    try:
        files = list(spectra_files(path))
    except OSError as error:
        raise InputError(
            "folder_unreadable",
            "{path}: {cause}; check the rights",
            path=path,
            cause=error.strerror,
        ) from None
    passed_over = []
    for file in files:
        try:
            parts += _read(Source.read(file), hints)
        except InputError as error:
            if file.suffix.lower() not in _COMMON_SUFFIXES:
                raise
            passed_over.append(error)
    if not parts:
        raise next(iter(passed_over), None) or InputError(
            "no_spectra_files",
            "{path}: there are no spectra files in this folder; name the files",
            path=path,
        )
    for refusal in passed_over:
        note(f"Passed over {refusal}.")
    return parts


def _read(source: Source, hints: Hints) -> list[_Part]:
    source = replace(source, hints=hints)
    # A file may hold any bits. Values that are not finite make a scan invalid, with no warning.
    with np.errstate(all="ignore"):
        blocks = (_with_ids(block, source) for block in format_of(source).read(source))
        return [_Part(*settle(block, source), block.fault) for block in blocks]


def _with_ids(block: Block, source: Source) -> Block:
    """Apply the ``id_column`` option to a maker's format, and remark where the ids are from."""
    if (wanted := source.hints.id_column) and wanted in block.columns:
        block = replace(
            block, samples=source.sample_ids(block.columns[wanted]), ids_from=f"column '{wanted}'"
        )
    is_unnamed = all(it.partition(":")[0] == source.stem.partition(":")[0] for it in block.samples)
    place = "the file's name" if is_unnamed else block.ids_from
    return replace(block, remarks=(f"ids from {place}", *block.remarks))


def _announced(parts: Sequence[_Part]) -> list[Spectra]:
    """Say what was concluded, in one line for all the files that were read alike."""
    alike: dict[str, list[Spectra]] = {}
    for part in sorted(parts, key=lambda part: not part.fault):
        alike.setdefault(part.conclusions, []).append(part.spectra)
    for conclusions, group in list(alike.items())[:_MOST_NOTES]:
        scans, origin = sum(map(len, group)), origin_of(group)
        note(f"Read {counted(scans, 'scan')} from {origin}: {conclusions}.")
    if len(alike) > _MOST_NOTES:
        note(f"Other files were read in {len(alike) - _MOST_NOTES} more ways; convert shows each.")
    return [part.spectra for part in parts]
