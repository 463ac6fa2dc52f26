"""Joins the lab's rows to scans by sample id, as text."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Table
from nirmill_drivers.spectra import Spectra

# Longer than a lab takes, and shorter than the time from one harvest to the next.
_SAME_SAMPLE_DAYS = 180
_SPREADSHEET_EPOCH = date(1899, 12, 30)


class _Occasion(NamedTuple):
    """Where and when a row belongs, as far as its table says."""

    site: str
    year: int | None
    day: date | None

    def fits(self, other: _Occasion) -> bool:
        if self.site and other.site and self.site != other.site:
            return False
        if self.day and other.day:
            return abs((self.day - other.day).days) <= _SAME_SAMPLE_DAYS
        return not (self.year and other.year) or self.year == other.year


@dataclass
class Joined:
    """Each scan's lab values, and the ids of the rows that need a person's attention."""

    values: Floats
    unmatched_scans: list[str] = field(default_factory=list)
    unmatched_lab_rows: list[str] = field(default_factory=list)
    duplicates: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)


def join_lab(scans: Spectra, own: Floats, lab: Table, lab_values: Floats) -> Joined:
    """Fill ``own`` (scans, columns) from ``lab_values`` (lab rows, columns).

    A value on which the sources disagree is left blank.

    Raises
    ------
    InputError
        If an id stands for several samples and neither site nor date tells them apart.
    """
    joined = Joined(own.copy())
    scanned, measured = _occasions(scans), _occasions(lab)
    lab_rows = _rows_by_id(lab.samples)
    used: set[int] = set()
    for sample, rows in _rows_by_id(scans.samples).items():
        for visit in _visits(rows, scanned):
            matches = [
                row
                for row in lab_rows.get(sample, [])
                if any(measured[row].fits(scanned[scan]) for scan in visit)
            ]
            if used.intersection(matches) or len(_visits(matches, measured)) > 1:
                raise InputError(
                    f"{lab.origin}: sample id '{sample}' is used at more than one site or in more "
                    "than one year; give both the lab file and the scans a 'site' or a 'date' "
                    "column (as 2027-01-31) that tells them apart"
                )
            used.update(matches)
            _fill(joined, sample, visit, lab_values[matches])
    joined.unmatched_lab_rows = [
        sample or f"(row {row + 1} has no id)"
        for row, sample in enumerate(lab.samples)
        if row not in used
    ]
    return joined


def _fill(joined: Joined, sample: str, visit: list[int], offered: Floats) -> None:
    if not len(offered):
        if np.isnan(joined.values[visit]).all():
            joined.unmatched_scans.append(sample)
        return
    known = np.vstack([offered, joined.values[visit]])
    low, high = np.fmin.reduce(known), np.fmax.reduce(known)
    disputed = ~np.isclose(low, high, rtol=1e-9, atol=0, equal_nan=True)
    joined.values[visit] = np.where(disputed, np.nan, low)
    if disputed.any():
        joined.conflicts.append(sample)
    elif (np.isfinite(offered).sum(axis=0) > 1).any():
        joined.duplicates.append(sample)


def _rows_by_id(samples: Sequence[str]) -> dict[str, list[int]]:
    rows = defaultdict(list)
    for row, sample in enumerate(samples):
        rows[sample].append(row)
    return rows


def _visits(rows: list[int], occasions: list[_Occasion]) -> list[list[int]]:
    """Part the rows of one id into physical samples."""
    visits: list[list[int]] = []
    # Rows that say most come first, so that a vague one cannot bridge two samples.
    for row in sorted(rows, key=lambda row: -sum(map(bool, occasions[row]))):
        visit = next((v for v in visits if occasions[v[0]].fits(occasions[row])), None)
        if visit is None:
            visits.append([row])
        else:
            visit.append(row)
    return visits


def _occasions(table: Spectra | Table) -> list[_Occasion]:
    blank = [""] * len(table)
    sites = _column(table.columns, "site") or blank
    times = _column(table.columns, "date", "time", "year") or blank
    synced = table.columns.get("clock_synced", blank)
    return [
        _occasion(site, "" if clock == "false" else time)
        for site, time, clock in zip(sites, times, synced, strict=True)
    ]


def _column(columns: Mapping[str, Sequence[str]], *words: str) -> Sequence[str] | None:
    named = (
        cells
        for word in words
        for name, cells in columns.items()
        if word in re.split(r"[\W_]+", name.casefold())
    )
    return next(named, None)


def _occasion(site: str, time: str) -> _Occasion:
    place = re.sub(r"[\W_]", "", site.casefold())
    if re.fullmatch(r"[3-6]\d{4}(\.\d*)?", time):
        time = (_SPREADSHEET_EPOCH + timedelta(days=int(time[:5]))).isoformat()
    with suppress(ValueError):
        day = date.fromisoformat(time[:10].replace("/", "-"))
        return _Occasion(place, day.year, day)
    # 01/02/27 could be either of two days, but its year is plain.
    if year := re.search(r"(?<!\d)(?:19|20)\d\d(?!\d)", time):
        return _Occasion(place, int(year[0]), None)
    short = re.match(r"\d\d?([./ -])\w+\1(\d\d)\b", time)
    return _Occasion(place, 2000 + int(short[2]) if short else None, None)
