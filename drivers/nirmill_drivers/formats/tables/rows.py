"""Tells a table's rows of samples from its units, comments and statistics."""

import re
from collections.abc import Sequence
from itertools import takewhile

from nirmill_drivers.cells import is_missing, is_number
from nirmill_drivers.formats.meaning.labels import key, quantity_named
from nirmill_drivers.formats.tables.sheet import Row

UNIT = re.compile(
    r"[(\[].*[)\]]|%.*|cP|RVU|s|sec|min|ppm|BU|[mkµu]?g/.+|mPa.?s|a\.?u\.?|nm|cm-1|units?|einheit",
    re.IGNORECASE,
)
# The types and roles that statistics programs such as Orange write under the header.
TYPE_OR_ROLE = re.compile(
    r"float|double|number|numeric|text|c(ontinuous)?|d(iscrete)?|s(tring)?|t(ime)?"
    r"|m(eta)?|class|w(eight)?|i(gnore)?"
)
_MEAN = re.compile(r"mean|average|avg|mittel(wert)?|moyenne|promedio|media")
_STATISTIC = re.compile(
    rf"{_MEAN.pattern}|(grand)?totals?|sum|summe|median|min(imum)?|max(imum)?|range"
    r"|r?sd|cv|std|stabw|std?dev|standarddeviation"
)
# These may be ids too, so they count only in a column that has means.
_BESIDE_A_MEAN = re.compile(r"n|count|sem?|std?err(or)?|var(iance)?|standard.+|ecarttype|desv.*")
_REPLICATE = re.compile(r"[a-z]?|(rep\w*?|run|scan|r)?\d\d?")


def is_comment(row: Row, width: int) -> bool:
    return row.first.startswith("# ") and row.width < width


def is_statistic(text: str) -> bool:
    return bool(_STATISTIC.fullmatch(key(text)))


def is_units(row: Row) -> bool:
    """Whether a row holds no sample, but units, dashes, types, roles or quantities."""
    first, *others = row.texts() or [""]
    if any(map(is_number, others)):
        return key(first) in ("unit", "units", "einheit")
    telling = [
        bool(UNIT.fullmatch(it) or TYPE_OR_ROLE.fullmatch(it) or quantity_named(it))
        for it in (first, *others)
    ]
    has_id = not (telling[0] or is_missing(first))
    is_dashed = not {"-", "–", "--"}.isdisjoint(others)
    return sum(telling) > max(len(others) / 2, 1) if has_id else any(telling) or is_dashed


def statistics_among(ids: Sequence[str], columns: Sequence[Sequence[str]]) -> set[int]:
    """Return the rows of statistics: at the table's end, or after each sample's replicates.

    The latter have a word such as "Mean" in place of an id or of a replicate's number. In a
    table without replicates, the means are the data and stay.
    """
    firsts = (
        next(filter(None, (it[row] for it in (*columns, ids))), "")
        for row in range(len(ids) - 1, 0, -1)
    )
    found = set(range(len(ids) - len(list(takewhile(is_statistic, firsts))), len(ids)))
    for cells in (ids, *columns):
        words = {it: key(it) for it in set(cells) if not it[-1:].isdigit()}
        means = {it for it, word in words.items() if _MEAN.fullmatch(word)}
        if not means:
            continue
        statistics = {it for it in words if is_statistic(it) or _BESIDE_A_MEAN.fullmatch(words[it])}
        others = set(cells) - statistics
        if cells is ids or all(_REPLICATE.fullmatch(key(it)) for it in others):
            dropped = statistics if others else statistics - means
            found |= {row for row, cell in enumerate(cells) if cell in dropped}
    return found
