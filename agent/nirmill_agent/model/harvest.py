"""Which harvest, and which day, a scan belongs to."""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime
from typing import NamedTuple

_COLUMN_WORDS = ("year", "harvest", "season")
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b")
# How spreadsheets and pandas write an empty cell.
_BLANKS = {"", "na", "n/a", "#n/a", "nan", "<na>", "nat", "none", "null", "-", "?", "unknown"}


class When(NamedTuple):
    """What decides whether a check covers a scan.

    Attributes
    ----------
    harvest : as a table or a product's setting states it
    harvest_start : the last day, up to ``day``, on which its product's harvest started
    is_drifting : whether the station's drift alarm stands for its product
    """

    harvest: str = ""
    day: date | None = None
    harvest_start: date | None = None
    is_drifting: bool = False

    @property
    def name(self) -> str:
        """The stated harvest, else the year in which it started, else the scan's, else this one."""
        return self.harvest or str((self.harvest_start or self.day or today()).year)


def today() -> date:
    return datetime.now(UTC).date()


def last_start(month_and_day: str, day: date) -> date:
    """Return the last date, up to ``day``, that falls on a day of the year such as ``07-01``."""
    start = datetime.strptime(f"2001-{month_and_day}", "%Y-%m-%d").date().replace(year=day.year)
    return start if start <= day else start.replace(year=day.year - 1)


def harvest_columns(headers: Iterable[str]) -> list[str]:
    """Find those named year, harvest or season, in that order, or a compound like ``Crop year``."""
    found = {name: set(re.findall(r"[^\W_]+", name.casefold())) for name in headers}
    plain = [name for name, words in found.items() if words <= {*_COLUMN_WORDS, "crop", "of"}]
    return list(
        dict.fromkeys(name for word in _COLUMN_WORDS for name in plain if word in found[name])
    )


def stated_harvest(cells: Iterable[object]) -> str:
    """Take a row's cells in its `harvest_columns`. Joined files may each have their own."""
    return next(filter(None, map(harvest_name, cells)), "")


def harvest_name(stated: object) -> str:
    """Spell a harvest one way: 2026, ``2026.0`` and ``2026-08-14`` are all ``2026``."""
    text = " ".join(str(stated).casefold().split())
    if text in _BLANKS:
        return ""
    return str((_DATE.match(text) and year_in(text)) or re.sub(r"(?<=\d)[.,]0+$", "", text))


def year_in(text: str) -> int | None:
    """Return the first year that a text names: a season ``2025/26`` begins in 2025."""
    return int(found[0]) if (found := _YEAR.search(text)) else None
