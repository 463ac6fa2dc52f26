"""The ordinates of a JCAMP-DX ``(X++(Y..Y))`` table, plain or compressed."""

import math
import re
from collections.abc import Sequence

# Each letter stands for a sign and a first digit: of a value, a difference or a repeat count.
_SQUEEZED = dict(zip("ihgfedcba@ABCDEFGHI", map(str, range(-9, 10)), strict=True))
_DIFFERENCE = dict(zip("rqponmlkj%JKLMNOPQR", map(str, range(-9, 10)), strict=True))
_REPEAT = dict(zip("STUVWXYZs", map(str, range(1, 10)), strict=True))

_PLAIN_TOKEN = re.compile(r"[+-]?[\d.]+(?:[eE][+-]?\d+)?|[^\s,;]")
_COMPRESSED_TOKEN = re.compile(r"[@%A-Za-s+-][\d.]*|[\d.]+|[^\s,;]")
# E and e are squeezed digits as well as exponents.
_COMPRESSION = re.compile(r"[@%A-DF-Za-df-s]|(?<![\d.])\d+[eE]\d")


def decode_ordinates(lines: Sequence[str], points: int) -> list[float]:
    """Return exactly ``points`` unscaled values, or raise ValueError."""
    token = _COMPRESSED_TOKEN if any(map(_COMPRESSION.search, lines)) else _PLAIN_TOKEN
    values: list[float] = []
    is_checked = False
    for number, line in enumerate(lines, 1):
        row, ends_in_difference = _decode_line(token.findall(line)[1:], points + 1)
        if is_checked and row:
            # After a difference, the next line repeats the value. Some writers end on a zero.
            check = row.pop(0)
            if abs(check - values[-1]) > 1e-6 and (row or check or number < len(lines)):
                raise ValueError(f"data line {number} fails its check value")
        values += row
        is_checked = ends_in_difference
        if len(values) > points:
            break
    if len(values) != points:
        found = "more" if len(values) > points else len(values)
        raise ValueError(f"NPOINTS is {points}, but it holds {found} points")
    return values


def _decode_line(tokens: list[str], most: int) -> tuple[list[float], bool]:
    row: list[float] = []
    step = None
    for token in tokens:
        lead, digits = token[0], token[1:]
        if lead in _REPEAT:
            count = int(_REPEAT[lead] + digits)
            if len(row) + count > most + 1:
                raise ValueError("a repeat count exceeds NPOINTS")
            row += [row[-1] + (step or 0) * times for times in range(1, count)]
        elif lead in _DIFFERENCE:
            step = float(_DIFFERENCE[lead] + digits)
            row.append(row[-1] + step)
        else:
            step = None
            row.append(math.nan if token == "?" else float(_SQUEEZED.get(lead, lead) + digits))
    return row, step is not None
