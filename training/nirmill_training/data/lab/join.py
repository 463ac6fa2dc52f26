"""Joins the lab's rows to the scanned samples."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from nirmill_agent.codes import fold
from nirmill_drivers.arrays import Indices
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Table
from nirmill_drivers.spectra import Spectra
from nirmill_drivers.text import counted
from nirmill_training.data.columns import cells_about
from nirmill_training.data.samples.numbering import Occasion, by_occasion, occasions
from nirmill_training.wording import listing

_NO_SCAN = "no scan has that id"
_ELSEWHERE = "the scans of that id are from another site, date or year"
_AMBIGUOUS = (
    "that id was used for several loads, at more than one site or in more than one year; give the "
    "day of its scan in a 'date' column (as 2027-01-31), or a 'site', 'ticket' or 'lot' that tells "
    "them apart"
)


class Match(NamedTuple):
    """The lab's rows of the sample with this ``key``; or one row, and ``why_not`` it has none."""

    sample: str
    lab_rows: list[int]
    key: int | None = None
    why_not: str | None = None


def match_samples(
    scans: Spectra | Table, named: Indices, lab: Table, date_column: str | None
) -> list[Match]:
    """Return the matches in the order of the lab's rows. ``named`` has each scan's sample."""
    scanned, measured = occasions(scans), occasions(lab, date_column)
    marks, scans_of = _marks(scans, scanned), defaultdict(list)
    for scan, sample in enumerate(scans.samples):
        scans_of[fold(sample) or None].append(scan)
    found: dict[object, Match] = {}
    for row, (sample, own) in enumerate(zip(lab.samples, _marks(lab, measured), strict=True)):
        same_id = scans_of[fold(sample)]
        shared = {it: len(own & marks[it]) for it in same_id if measured[row].fits(scanned[it])}
        most = max(shared.values(), default=0)
        keys = {int(named[scan]) for scan, count in shared.items() if count == most}
        if len(keys) == 1:
            found.setdefault(min(keys), Match(sample, [], min(keys))).lab_rows.append(row)
        else:
            why_not = _AMBIGUOUS if keys else _ELSEWHERE if same_id else _NO_SCAN
            found[why_not, row] = Match(sample, [row], None, why_not)
    return [part for match in found.values() for part in _unless_of_several(match, measured)]


def account_for_strays(
    scans: Spectra | Table, lab: Table, matches: Sequence[Match], is_required: bool
) -> None:
    """Name the lab's rows that match no sample. Refuse an ambiguous one, or to find no match."""
    strays = defaultdict(list)
    for sample, rows, _, why_not in matches:
        strays[why_not].append(sample or f"(row {rows[0] + 1} has no id)")
    if _AMBIGUOUS in strays:
        raise InputError(
            "lab_ids_ambiguous",
            "{origin}: {ids}: {ambiguous}",
            origin=lab.origin,
            ids=listing(strays[_AMBIGUOUS], 3),
            ambiguous=_AMBIGUOUS,
        )
    if strays.pop(None, None) or not is_required:
        for why_not, ids in strays.items():
            how_many = counted(len(ids), "lab row is", "lab rows are")
            note(f"{how_many} unmatched ({why_not}): {listing(ids, 50)}")
    elif _ELSEWHERE in strays:
        raise InputError(
            "lab_dates_differ",
            "{origin}: the ids match, but the site or the date (or year) does not, so these may "
            "be other samples; correct that column. If they are the same samples, scanned at "
            "another time, give {lab_date_option}",
            origin=lab.origin,
            lab_date_option=option("lab_date", "none"),
        )
    else:
        raise InputError(
            "no_lab_row_matches",
            "{origin}: no lab row matches a scan. Ids are compared as text, so check for lost "
            "leading zeros: the lab has {samples}, the scans {scan_ids}. If those are not its "
            "ids, name their column with {lab_id_column_option}; "
            "if it has none, see {lab_by_row_option}",
            origin=lab.origin,
            samples=listing(lab.samples, 3),
            scan_ids=listing(scans.samples, 3) or "none of these",
            lab_id_column_option=option("lab_id_column"),
            lab_by_row_option=option("lab_by_row", True),
        )


def _marks(table: Spectra | Table, described: Sequence[Occasion]) -> list[set[object]]:
    """Return each row's id, lot, ticket and days. A lab row goes to the sample that shares most."""
    columns = table.samples, cells_about(table, "lot"), cells_about(table, "ticket")
    return [
        {*((at, cell) for at, cell in enumerate(row) if cell), *it.days}
        for it, *row in zip(described, *columns, strict=True)
    ]


def _unless_of_several(match: Match, measured: Sequence[Occasion]) -> list[Match]:
    """Rows of two sites or years are not duplicates, though a scan that names neither fits both."""
    rows = match.lab_rows
    if len(rows) == 1 or not by_occasion([0] * len(rows), [measured[row] for row in rows]).any():
        return [match]
    return [Match(match.sample, [row], None, _AMBIGUOUS) for row in rows]
