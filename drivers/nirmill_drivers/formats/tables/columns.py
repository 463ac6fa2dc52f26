"""The columns beside the spectra: as text with numbers spelt one way, and as lab values."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import Ambiguous, DecimalMark, is_missing, plain_number
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.tables.sheet import Cell, cell_text


def stack_columns(parts: Sequence[tuple[int, Mapping[str, Sequence[str]]]]) -> dict[str, list[str]]:
    """Put (row count, columns) parts below each other, blank where a part lacks a column."""
    names = dict.fromkeys(name for _, columns in parts for name in columns)
    return {
        name: [cell for count, columns in parts for cell in columns.get(name, [""] * count)]
        for name in names
    }


def decimal_mark(cells: Iterable[Cell]) -> DecimalMark | None:
    """Return the decimal mark that these cells prove, unless they prove both or neither."""
    proven: set[DecimalMark] = set()
    for cell in cells:
        if isinstance(cell, str) and ("," in cell or "." in cell):
            point, comma = (plain_number(cell.strip(), mark) for mark in (".", ","))
            if bool(point) != bool(comma):
                proven.add("." if point else ",")
    return proven.pop() if len(proven) == 1 else None


def text_columns(
    names: Sequence[str],
    columns: Sequence[Sequence[Cell]],
    separator: str | None,
    mark: DecimalMark | None = None,
) -> dict[str, list[str]]:
    """Return the columns under unique names, with decimal points and no thousands marks.

    ``mark`` is the decimal mark that the rest of the file shows.
    """
    marks = [decimal_mark(set(cells)) for cells in columns]
    shown = {found for found in (mark, *marks) if found}
    mark = shown.pop() if len(shown) == 1 else None
    repeats = Counter(names)
    result = {}
    for number, (name, cells, own) in enumerate(zip(names, columns, marks, strict=True), 1):
        spelt = {cell: _respelt(cell, own or mark, separator) for cell in set(cells)}
        if name or any(spelt.values()):
            # Two columns with one name are both renamed, so that neither is taken by mistake.
            unique = name if name and repeats[name] == 1 else f"{name} (column {number})".strip()
            result[unique] = [spelt[cell] for cell in cells]
    return result


def _respelt(cell: Cell, mark: DecimalMark | None, separator: str | None) -> str:
    text = cell_text(cell)
    if not isinstance(cell, str) or not ("," in text or "." in text):
        return text
    point, comma = plain_number(text, "."), plain_number(text, ",")
    if not (point and comma):
        return point or comma or text
    if mark is not None:
        return point if mark == "." else comma
    # Spreadsheets separate with semicolons where the comma is the decimal mark.
    if separator == ";":
        return comma if "," in text else Ambiguous(text)
    return text


def numbers(cells: Sequence[str], name: str, origin: str) -> Floats:
    """Parse a column of lab values; a blank, ``n.d.``, ``n/a`` or ``-`` becomes NaN.

    Raises
    ------
    InputError
        For other text, for a bound such as ``<0.5``, and where ``1,234`` could be either number.
    """
    values = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        try:
            values[row] = _lab_value(cell)
        except ValueError as error:
            raise InputError(
                "bad_lab_cell",
                "{origin}: column '{name}', data row {row}: {cell!r} {error}",
                origin=origin,
                name=name,
                row=row + 1,
                cell=cell[:40],
                error=error,
            ) from None
    return values


def _lab_value(cell: str) -> float:
    text = cell.strip()
    point, comma = plain_number(text, "."), plain_number(text, ",")
    if isinstance(cell, Ambiguous) or (point and comma and "," in text):
        raise ValueError(
            "could have a decimal mark or a thousands mark; "
            "save the numbers without thousands marks and with a decimal point"
        )
    if (plain := point or comma) and math.isfinite(value := float(plain)):
        return value
    if is_missing(text):
        return math.nan
    if text[0] in "<>≤≥":
        raise ValueError("is a bound, not a value; enter a number or leave the cell blank")
    raise ValueError("is not a number; correct it or leave the cell blank")
