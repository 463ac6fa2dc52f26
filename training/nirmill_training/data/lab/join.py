"""Joins the lab's rows to scans by sample id, as text."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Table
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.lab.occasions import Occasion, occasions
from nirmill_training.wording import listing


class Match(NamedTuple):
    """One physical sample: its rows among the scans, and in the lab's table."""

    sample: str
    scans: list[int]
    lab_rows: list[int]


def match_samples(
    scans: Spectra, lab: Table, date_column: str | None, required: bool
) -> list[Match]:
    """Return every scanned sample, and name the lab's rows that belong to none.

    Raises
    ------
    InputError
        If an id stands for several samples and neither site nor date tells them apart; or if
        a match is ``required`` and there is none.
    """
    scanned, measured = occasions(scans), occasions(lab, date_column)
    lab_rows = _rows_by_id(lab.samples)
    matches, used = [], set[int]()
    for sample, rows in _rows_by_id(scans.samples).items():
        for same in _by_occasion(rows, scanned):
            when = {scanned[scan] for scan in same}
            found = [row for row in lab_rows.get(sample, []) if any(map(measured[row].fits, when))]
            if used.intersection(found) or len(_by_occasion(found, measured)) > 1:
                raise InputError(
                    f"{lab.origin}: sample id '{sample}' is used at more than one site or in more "
                    "than one year; give both the lab file and the scans a 'site' or a 'date' "
                    "column (as 2027-01-31) that tells them apart"
                )
            used.update(found)
            matches.append(Match(sample, same, found))
    _account_for_unused(scans, lab, used, required and not used)
    return matches


def _account_for_unused(scans: Spectra, lab: Table, used: set[int], is_failure: bool) -> None:
    known = set(scans.samples)
    unused = [row for row in range(len(lab)) if row not in used]
    elsewhere = [lab.samples[row] for row in unused if lab.samples[row] in known]
    strangers = [
        lab.samples[row] or f"(row {row + 1} has no id)"
        for row in unused
        if lab.samples[row] not in known
    ]
    if is_failure and elsewhere:
        raise InputError(
            f"{lab.origin}: the ids match, but the site or the date (or year) does not, so these "
            "may be other samples; correct that column. If they are the same samples, scanned at "
            f"another time, give {option('lab_date', 'none')}"
        )
    if is_failure:
        raise InputError(
            f"{lab.origin}: no lab row matches a scan. Ids are compared as text, so check for "
            f"lost leading zeros: the lab has {listing(lab.samples, 3)}, "
            f"the scans {listing(scans.samples, 3)}. If those are not its ids, name their column "
            f"with {option('lab_id_column')}"
        )
    for ids, why in (
        (strangers, "no scan has that id"),
        (elsewhere, "the scans of that id are from another site, date or year"),
    ):
        if ids:
            note(f"{len(ids)} lab rows are unmatched ({why}): {listing(ids, 50)}")


def _rows_by_id(samples: Sequence[str]) -> dict[str, list[int]]:
    rows = defaultdict(list)
    for row, sample in enumerate(samples):
        rows[sample].append(row)
    return rows


def _by_occasion(rows: list[int], described: list[Occasion]) -> list[list[int]]:
    """Part the rows of one id into physical samples."""
    samples: list[list[int]] = []
    # Rows that say most come first, so that a vague one cannot bridge two samples.
    for row in sorted(rows, key=lambda row: -sum(map(bool, described[row]))):
        same = next((it for it in samples if described[it[0]].fits(described[row])), None)
        if same is None:
            samples.append([row])
        else:
            same.append(row)
    return samples
