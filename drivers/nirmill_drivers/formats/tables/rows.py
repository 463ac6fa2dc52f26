"""Tells the rows of data below a header from units, comments, totals and repeats of it."""

import re
from collections.abc import Iterator

from nirmill_drivers.cells import is_missing, is_number
from nirmill_drivers.formats.meaning.labels import key, quantity_named
from nirmill_drivers.formats.tables.sheets.sheet import Row, Sheet

_UNIT = re.compile(
    r"[(\[].*[)\]]|%.*|cP|RVU|s|sec|min|ppm|BU|[mkµu]?g/.+|mPa.?s|a\.?u\.?|nm|cm-1|units?|einheit",
    re.IGNORECASE,
)
_TYPE_NAMES = {"float", "double", "number", "numeric", "continuous"}
_SUMMARY = re.compile(
    r"(grand)?totals?|sum|summe|mean|median|average|avg|mittelwert|moyenne|promedio"
    r"|sd|std|std?dev|standarddeviation|min(imum)?|max(imum)?"
)


def data_rows(sheet: Sheet, header_at: int) -> Iterator[Row]:
    """Yield the rows that hold samples."""
    header = sheet.head[header_at]
    width = header.width
    held: list[Row] = []
    started = False
    for row in sheet.rows(header_at + 1):
        first = next(filter(None, map(row.text, range(len(row.cells)))), "")
        if row.cells == header.cells or (first.startswith("# ") and row.width < width):
            continue
        if not started and is_units(row):
            continue
        if sheet.separator and row.width > width:
            raise sheet.error(
                row,
                f"it has {row.width} cells, but the header has {width}; name every column, and "
                f"put quotes around cells that hold {sheet.separator!r}",
            )
        held.append(row)
        # A total or a mean is no sample if it closes the table.
        if not (started and is_summary(first)):
            yield from held
            held.clear()
        started = True


def is_summary(name: str) -> bool:
    return bool(_SUMMARY.fullmatch(key(name)))


def names_units(name: str) -> bool:
    return key(name) in ("unit", "units", "einheit")


def is_units(row: Row) -> bool:
    """Whether a row holds no sample, but units, dashes, types or quantities."""
    first, *others = map(row.text, range(min(len(row.cells), 200)))
    if any(map(is_number, others)):
        return names_units(first)
    is_unit = [bool(_UNIT.fullmatch(t) or t in _TYPE_NAMES or quantity_named(t)) for t in others]
    if sum(is_unit) > max(len(others) / 2, 1):
        return True
    has_id = not (is_missing(first) or _UNIT.fullmatch(first) or quantity_named(first))
    return not has_id and (any(is_unit) or not {"-", "–", "--"}.isdisjoint(others))
