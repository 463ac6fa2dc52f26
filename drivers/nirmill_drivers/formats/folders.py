"""Finds the files of spectra in a folder."""

import re
from collections.abc import Iterator
from pathlib import Path

from nirmill_drivers.audience import note
from nirmill_drivers.formats.registry import formats
from nirmill_drivers.formats.vendors.nirscan_exports import without_copies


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
