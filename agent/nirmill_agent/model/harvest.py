"""Which harvest a scan belongs to."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

#: A model counts as checked on a harvest once it has this many of its lab samples.
SAMPLES_TO_CHECK = 10

_COLUMN_WORDS = ("year", "harvest", "season")
_YEAR = re.compile(r"(?<![\d.])(?:19|20)\d\d(?!\d)")
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b")
# How spreadsheets and pandas write an empty cell.
_BLANKS = {"", "na", "n/a", "#n/a", "nan", "<na>", "nat", "none", "null", "-", "?", "unknown"}


def harvest_of(stated: object = None, time: str | datetime | None = None) -> str:
    """Return the ``stated`` harvest, else the year of the ``time``, else the present year."""
    return harvest_name(stated) or _year_of(time) or str(datetime.now(UTC).year)


def harvests_of(
    columns: Mapping[str, Sequence[str]], n_scans: int, setting: object = None
) -> list[str]:
    """Return the harvest of each scan of a table; ``setting`` is its product's ``harvest``."""
    return [harvest_of(known) for known in known_harvests(columns, n_scans, setting)]


def known_harvests(
    columns: Mapping[str, Sequence[str]], n_scans: int, setting: object = None
) -> list[str]:
    """As `harvests_of`, but empty where neither the table nor ``setting`` says."""
    stated = harvest_column(columns)
    timed = next((name for name in columns if name.strip().casefold() in ("time", "date")), None)
    cells, times = (columns[name] if name else [""] * n_scans for name in (stated, timed))
    return [
        harvest_name(cell) or harvest_name(setting) or _year_of(time)
        for cell, time in zip(cells, times, strict=True)
    ]


def harvest_column(columns: Mapping[str, Sequence[str]]) -> str | None:
    """Find the column named year, harvest or season, or a compound such as ``Crop year``."""
    for wanted in _COLUMN_WORDS:
        for name in columns:
            words = set(re.findall(r"[^\W_]+", name.casefold()))
            if wanted in words and words <= {*_COLUMN_WORDS, "crop", "of"}:
                return name
    return None


def harvest_name(stated: object) -> str:
    """Spell a harvest one way: 2026, ``2026.0`` and ``2026-08-14`` are all ``2026``."""
    text = " ".join(str(stated).casefold().split())
    if text in _BLANKS:
        return ""
    return (_DATE.match(text) and _year_of(text)) or re.sub(r"(?<=\d)[.,]0+$", "", text)


def _year_of(time: str | datetime | None) -> str:
    found = _YEAR.search(str(time).replace(".", "-", 2))
    return found[0] if found else ""
