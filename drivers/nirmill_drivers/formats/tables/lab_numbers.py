"""Reads a column of lab values as numbers."""

import math
from collections.abc import Sequence

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import Ambiguous, is_missing, plain_number
from nirmill_drivers.errors import InputError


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
