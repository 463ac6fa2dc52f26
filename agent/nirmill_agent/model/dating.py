"""Reads the harvest and the date of each row of a table, of scans or from the lab."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from nirmill_agent.model.harvest import When, harvest_columns, stated_harvest, year_in
from nirmill_drivers.audience import note
from nirmill_drivers.cells import is_missing
from nirmill_drivers.formats import Table
from nirmill_drivers.formats.facts import possible_days
from nirmill_drivers.spectra import Spectra

_DATE_WORDS = {"date", "datum", "fecha", "day", "year", "jahr", "日期", "дата"}
_TIME_WORDS = {"time", "timestamp", "datetime"}
_OF_SOMETHING_ELSE = re.compile(
    r"expir|before|\bdue\b|print|export|sow|plant|calib|referen|factory|manufactur|install|lamp"
)


class Dated(NamedTuple):
    """The ``days`` that a date could mean, and its ``year``, which may be known without them."""

    days: tuple[date, ...] = ()
    year: int | None = None


def whens_of(
    table: Spectra | Table, choose: Callable[[tuple[date, ...]], date] = max
) -> list[When]:
    """``choose`` settles a date such as 01/02/27: the later for a scan, the earlier for a check."""
    return [
        When(harvest, choose(it.days)) if it.days else When(harvest or str(it.year or ""))
        for harvest, it in zip(harvests_of(table), dates_of(table), strict=True)
    ]


def harvests_of(table: Spectra | Table) -> list[str]:
    """Return the harvest that each row states, or nothing."""
    columns = [table.columns[name] for name in harvest_columns(table.columns)]
    return list(map(stated_harvest, zip(*columns, strict=True))) or [""] * len(table)


def with_harvests(scans: Spectra, harvests: Iterable[str]) -> Spectra:
    column = next(iter(harvest_columns(scans.columns)), "harvest")
    return replace(scans, columns={**scans.columns, column: list(harvests)})


def dates_of(table: Spectra | Table, cells: Sequence[str] | None = None) -> list[Dated]:
    """Read the ``cells`` of a column that the user chose, else the likeliest that is filled."""
    found = [Dated()] * len(table)
    for column, numeric in _date_columns(table) if cells is None else [(cells, True)]:
        read = {cell: _read_date(cell, numeric) for cell in set(column)}
        found = [it if it.year else read[cell] for it, cell in zip(found, column, strict=True)]
    synced = table.columns.get("clock_synced", [""] * len(table))
    return [Dated() if state == "false" else it for it, state in zip(found, synced, strict=True)]


def _date_columns(table: Spectra | Table) -> list[tuple[Sequence[str], bool]]:
    """Return the columns that hold dates, the likeliest first, and whether numbers are dates there.

    A name is no evidence: ``peak time`` holds minutes, and ``Received`` dates.
    """
    ranked, harvests = [], harvest_columns(table.columns)
    columns: Mapping[str, Sequence[str]] = table.columns
    for name, column in columns.items():
        words = set(re.findall(r"[^\W_]+", name.casefold()))
        if name in harvests or _OF_SOMETHING_ELSE.search(" ".join(words)):
            continue
        is_plain = bool(words) and words <= _DATE_WORDS | _TIME_WORDS
        numeric = is_plain or bool(words & _DATE_WORDS)
        distinct = [cell for cell in list(dict.fromkeys(column))[:200] if not is_missing(cell)]
        dates = [_read_date(cell, numeric) for cell in distinct]
        if 2 * sum(bool(it.days or (numeric and it.year)) for it in dates) > len(dates):
            rank = (not any(it.days for it in dates), not is_plain, not numeric)
            ranked.append((rank, column, numeric))
        elif distinct and words & _DATE_WORDS:
            note(
                f"{table.origin}: column '{name}' was not read as dates; write them as 2027-01-31."
            )
    return [(column, numeric) for _, column, numeric in sorted(ranked, key=lambda it: it[0])]


def _read_date(cell: str, numeric: bool) -> Dated:
    if days := possible_days(cell, numeric):
        return Dated(days, days[0].year)
    # With a month's name in another language, the year is still plain.
    short = re.match(r"\d\d?([./ -])\w+\1(\d\d)\b", cell)
    return Dated(year=year_in(cell) or (2000 + int(short[2]) if short else None))
