"""Where and when a row belongs, so that a reused sample id joins the right scans."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import NamedTuple

from nirmill_agent.model.harvest import harvest_column, harvest_name
from nirmill_drivers.audience import note
from nirmill_drivers.cells import is_missing
from nirmill_drivers.formats import Table
from nirmill_drivers.formats.meaning.dates import possible_days
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.columns import cells
from nirmill_training.data.lab.analytes import words_of

# Longer than a lab takes, and shorter than the time from one harvest to the next.
_SAME_SAMPLE_DAYS = 180
# A northern harvest is milled until the next summer.
_LAST_MONTH_OF_A_HARVEST = 6
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_DATE_WORDS = {"date", "datum", "fecha", "day", "year", "jahr", "日期", "дата"}
_TIME_WORDS = {"time", "timestamp", "datetime"}
_OF_SOMETHING_ELSE = re.compile(
    r"expir|before|\bdue\b|print|export|sow|plant|calib|referen|factory|manufactur|install|lamp"
)


class Occasion(NamedTuple):
    """What a table says of a row.

    Attributes
    ----------
    days : those that its date could mean, as 01/02/27 means either of two
    year : of its date, even if the day is unknown
    harvest : from a column named year, harvest or season
    is_crop_year : whether that column plainly names the crop, which is scanned into the next year
    """

    site: str = ""
    days: tuple[date, ...] = ()
    year: int | None = None
    harvest: str = ""
    is_crop_year: bool = False

    def fits(self, other: "Occasion") -> bool:
        if self.site and other.site and self.site != other.site:
            return False
        if self.days and other.days:
            apart = min(abs((mine - its).days) for mine in self.days for its in other.days)
            return apart <= _SAME_SAMPLE_DAYS
        if self.year and other.year:
            return self.year == other.year
        clues = [self._was_milled(other), other._was_milled(self)]
        if self.harvest and other.harvest:
            clues.append(_first_year(self.harvest) == _first_year(other.harvest))
        return True in clues or False not in clues

    def _was_milled(self, dated: "Occasion") -> bool | None:
        """Whether this row's harvest was in the mill on the other's date; None if unknown."""
        if not (dated.year and (harvested := _first_year(self.harvest)).isdecimal()):
            return None
        is_early = not dated.days or min(dated.days).month <= _LAST_MONTH_OF_A_HARVEST
        age = dated.year - int(harvested)
        return age == 0 or (age == 1 and self.is_crop_year and is_early)


def occasions(table: Spectra | Table, date_column: str | None = None) -> list[Occasion]:
    """Describe each row. ``date_column`` is the user's choice; ``none`` ignores dates and years."""
    columns, blank = table.columns, [""] * len(table)
    sites = next((columns[name] for name in columns if "site" in words_of(name)), blank)
    places = [re.sub(r"[\W_]", "", site.casefold()) for site in sites]
    if date_column == "none":
        return list(map(Occasion, places))
    harvests = harvest_column(columns)
    dated = [(cells(table, date_column), True)] if date_column else _date_columns(table, harvests)
    readings = [{cell: _read_date(cell, numeric) for cell in set(it)} for it, numeric in dated]
    is_crop_year = words_of(harvests or "") != ["year"]
    found = []
    for row, (place, synced) in enumerate(
        zip(places, columns.get("clock_synced", blank), strict=True)
    ):
        dates = (reading[it[row]] for reading, (it, _) in zip(readings, dated, strict=True))
        when = (
            Occasion() if synced == "false" else next((it for it in dates if it.year), Occasion())
        )
        harvest = harvest_name(columns[harvests][row]) if harvests else ""
        found.append(when._replace(site=place, harvest=harvest, is_crop_year=is_crop_year))
    return found


def _date_columns(table: Spectra | Table, harvests: str | None) -> list[tuple[Sequence[str], bool]]:
    """Return the columns that hold dates, the likeliest first, and whether numbers are dates there.

    A name is no evidence: ``peak time`` holds minutes, and ``Received`` dates.
    """
    ranked = []
    columns: Mapping[str, Sequence[str]] = table.columns
    for name, column in columns.items():
        words = set(words_of(name))
        if name == harvests or _OF_SOMETHING_ELSE.search(" ".join(words_of(name))):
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


def _read_date(cell: str, numeric: bool) -> Occasion:
    if days := possible_days(cell, numeric):
        return Occasion(days=days, year=days[0].year)
    # With a month's name in another language, the year is still plain.
    short = re.match(r"\d\d?([./ -])\w+\1(\d\d)\b", cell)
    named = _YEAR.search(cell)
    return Occasion(year=int(named[0]) if named else 2000 + int(short[2]) if short else None)


def _first_year(harvest: str) -> str:
    """A season such as ``2025/26`` begins with the harvest of 2025."""
    return found[0] if (found := _YEAR.search(harvest)) else harvest
