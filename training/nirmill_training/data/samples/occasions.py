"""Where and when a row belongs, which tells the samples of a reused id apart."""

import re
from collections.abc import Hashable, Iterable, Sequence
from datetime import date
from typing import NamedTuple

from nirmill_agent.model.dating import dates_of, harvests_of
from nirmill_agent.model.harvest import harvest_columns, year_in
from nirmill_drivers.arrays import Indices
from nirmill_drivers.formats import Table
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.columns import cells, cells_about
from nirmill_training.validation.folds import link

# Longer than a lab takes, and shorter than the time from one harvest to the next.
_SAME_SAMPLE_DAYS = 180
# A northern harvest is milled until the next summer.
_LAST_MONTH_OF_A_HARVEST = 6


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
            clues.append(len({year_in(it) or it for it in (self.harvest, other.harvest)}) == 1)
        return True in clues or False not in clues

    def _was_milled(self, dated: "Occasion") -> bool | None:
        """Whether this row's harvest was in the mill on the other's date; None if unknown."""
        if not (dated.year and (harvested := year_in(self.harvest))):
            return None
        is_early = not dated.days or min(dated.days).month <= _LAST_MONTH_OF_A_HARVEST
        return dated.year - harvested in (0, int(self.is_crop_year and is_early))


def occasions(table: Spectra | Table, date_column: str | None = None) -> list[Occasion]:
    """Describe each row. ``date_column`` is the user's choice; ``none`` ignores dates and years."""
    sites = [re.sub(r"[\W_]", "", site.casefold()) for site in cells_about(table, "site")]
    if date_column == "none":
        return list(map(Occasion, sites))
    dates = dates_of(table, cells(table, date_column) if date_column else None)
    is_crop_year = any(it.strip().casefold() != "year" for it in harvest_columns(table.columns))
    return [
        Occasion(site, *dated, harvest, is_crop_year)
        for site, dated, harvest in zip(sites, dates, harvests_of(table), strict=True)
    ]


def by_occasion(names: Iterable[Hashable | None], described: Sequence[Occasion]) -> Indices:
    """Number the rows of each name whose occasions fit together. None is no name."""
    rows = list(zip(names, described, strict=True))
    firsts: dict[Hashable, list[Occasion]] = {}
    first_of = {}
    # Rows that say most come first, so that a vague one cannot bridge two samples.
    for name, it in sorted(dict.fromkeys(rows), key=lambda row: -sum(map(bool, row[1]))):
        first_of[name, it] = next(filter(it.fits, firsts.setdefault(name, [])), it)
        if first_of[name, it] is it:
            firsts[name].append(it)
    return link(None if name is None else (name, first_of[name, it]) for name, it in rows)
