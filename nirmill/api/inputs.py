"""Turns whatever a caller gives as DATA into scans."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from nirmill.api.calls import FilePath, as_path, public
from nirmill_agent.model.dating import harvests_of, with_harvests
from nirmill_agent.model.harvest import harvest_name
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Hints, join, read_each
from nirmill_drivers.formats.reading import read_source
from nirmill_drivers.formats.source import Source
from nirmill_drivers.keywords import given_for
from nirmill_drivers.spectra import Spectra

if TYPE_CHECKING:
    import pandas

Sheet: TypeAlias = "FilePath | pandas.DataFrame"
Data: TypeAlias = "Sheet | Spectra | Iterable[Sheet | Spectra]"


@public(Hints)
def read(data: Data, **options: Any) -> Spectra:
    """Read scans. Every other function reads its ``data`` in the same way.

    Parameters
    ----------
    data
        A file or folder, a `Spectra`, a pandas table laid out like a CSV file (one row per scan,
        with wavelengths as column names), or a list of these.

    Returns
    -------
    Spectra
        ``absorbance()`` is (scans, channels) on ``wavelengths_nm``. ``samples`` has an id for
        each scan, and ``columns`` the other cells, as text.

    Examples
    --------
    >>> scans = nirmill.read(["2026.csv", "exports/"], quantity="reflectance")
    >>> scans.absorbance().shape
    """
    return join(read_parts(data, options))


def read_parts(data: Data, options: Mapping[str, Any], **usual: Any) -> list[Spectra]:
    """Read DATA. Each part keeps the axis, unit and quantity of its source.

    ``usual`` has the `Hints` for files that are expected to be like earlier ones.
    """
    hints = Hints(**given_for(Hints, options), **usual)
    items = [data] if _is_single(data) else data
    if not isinstance(items, list | tuple | Iterator):
        raise _not_data(data)
    parts = [part for item in items for part in _parts_of(item, hints)]
    if not parts:
        raise InputError("no_scans", "there are no scans: the list of files or tables is empty")
    if "instrument" in options:
        parts = _of_instrument(parts, options["instrument"])
    if "harvest" not in options:
        return parts
    if not (harvest := harvest_name(options["harvest"])):
        raise InputError(
            "harvest_unnamed",
            "{harvest_option} needs a name, such as 2026",
            harvest_option=option("harvest"),
        )
    return [with_harvests(part, (it or harvest for it in harvests_of(part))) for part in parts]


def _of_instrument(parts: Sequence[Spectra], instrument: str) -> list[Spectra]:
    kept, present = [], set[str]()
    for part in parts:
        present.update(names := part.columns.get("instrument", ()))
        if not any(names):
            kept.append(
                replace(part, columns={**part.columns, "instrument": [instrument] * len(part)})
            )
        elif instrument in names:
            kept.append(part.take([row for row, it in enumerate(names) if it == instrument]))
    if not kept:
        raise InputError(
            "no_such_instrument",
            "{origin}: no scan is from instrument {instrument}; those here are: {present}",
            origin=parts[0].origin,
            instrument=instrument,
            present=", ".join(sorted(present - {""})[:20]),
        )
    return kept


def _is_single(data: object) -> bool:
    return isinstance(data, str | os.PathLike | Spectra) or is_frame(data)


def is_frame(data: object) -> bool:
    # By its methods, since importing pandas would slow every command that reads files.
    return hasattr(data, "to_csv") and hasattr(data, "reset_index") and hasattr(data, "columns")


def _parts_of(item: object, hints: Hints) -> list[Spectra]:
    if not _is_single(item):
        raise _not_data(item)
    if isinstance(item, Spectra):
        return [_as_read(item, hints)]
    if is_frame(item):
        return read_source(as_file(item, "the table"), replace(hints, encoding="utf-8"))
    return read_each([as_path(item)], hints)


def _not_data(data: object) -> InputError:
    return InputError(
        "not_scans",
        "scans cannot be read from a {name}; give a file, a folder, a pandas table, or "
        "nirmill.Spectra(values, wavelengths_nm, samples) for an array of absorbance",
        name=type(data).__name__,
    )


def as_file(frame: Any, name: str) -> Source:
    """A table in memory takes the same way as a file, so that both give the same result."""
    if frame.empty or frame.columns.nlevels > 1:
        raise InputError(
            "table_without_rows",
            "{name} needs one row of column names, and at least one row below it",
            name=name,
        )
    index = frame.index
    # An index of bare numbers only counts the rows. Any other holds ids or facts.
    only_counts = index.names == [None] and index.dtype.kind in "iu"
    repeats_column = all(level in frame.columns for level in index.names)
    text = frame.to_csv(index=not (only_counts or repeats_column))
    return Source(Path(name), text.encode(errors="backslashreplace"), "row")


def _as_read(scans: Spectra, hints: Hints) -> Spectra:
    """Check a caller's own scans, and make their cells text, as a reader's are."""
    for name, said, own in (
        ("quantity", hints.quantity, scans.quantity),
        ("axis", hints.axis, scans.unit),
    ):
        if said not in (None, own):
            raise InputError(
                "hint_for_spectra",
                "{option} is for files and tables, and these Spectra say {own} themselves; "
                "build them with the right one",
                option=option(name, str(said)),
                own=own,
            )
    if len(scans) == 0 or len(scans.axis) < 2:
        raise InputError(
            "too_few_channels",
            "{origin}: at least one scan of two channels is needed",
            origin=scans.origin,
        )
    try:
        columns = {
            str(name): ["" if cell is None else str(cell) for cell in cells]
            for name, cells in scans.columns.items()
        }
    except (AttributeError, TypeError):
        raise InputError(
            "bad_columns",
            "{origin}: columns must map each name to a list of cells",
            origin=scans.origin,
        ) from None
    if uneven := [name for name, cells in columns.items() if len(cells) != len(scans)]:
        raise InputError(
            "uneven_column",
            "{origin}: column '{column}' has {cells} cells, but there are {n_scans} scans",
            origin=scans.origin,
            column=uneven[0],
            cells=len(columns[uneven[0]]),
            n_scans=len(scans),
        )
    return replace(scans, samples=list(map(str, scans.samples)), columns=columns)
