"""Splits text into rows of cells."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice

from nirmill_drivers.cells import is_number
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.sheets.row import Row

_SEPARATORS = "\t;,|"
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?[\s,;]*', re.IGNORECASE)
# A header such as "Protein (% db)" or "Protein, %" over single numbers, with any decimal mark.
_ONE_COLUMN = re.compile(r"[^\t;,|\n]*(, ?%[^\t;,|\n]*)?(\n *([-+]?\d+([.,]\d+)?|[^\s\d;,|]+))+")
_SAMPLE_LINES = 160
_BLANKS = " \t\r\n\0\x1a\xa0"
_BINARY = re.compile(r"[\x01-\x08\x0e-\x19]")


def split_text(source: Source) -> tuple[str, Iterator[Row]]:
    """Return the separator, and the rows that hold something."""
    lines = source.lines()
    head = list(islice(lines, _SAMPLE_LINES))
    if any(_BINARY.search(line[:200]) for line in head[:5]):
        raise source.error(
            "unknown_format",
            "this is not a known format; save it as CSV, Excel, MATLAB, OPUS, SPC, SPA or JCAMP-DX",
        )
    if head and (stated := _SEPARATOR_LINE.fullmatch(head[0])):
        separator, head[0] = stated[1], ""
    else:
        separator = _separator(head)
    return separator, _rows(source, chain(head, lines), separator)


def _rows(source: Source, lines: Iterator[str], separator: str) -> Iterator[Row]:
    numbered, blanks = enumerate(lines, 1), f"{_BLANKS}{separator}"
    for number, line in numbered:
        source.check_size(number, 1)
        if not line.strip(blanks) or line.startswith("```"):
            continue
        if '"' not in line and separator != " ":
            yield Row(number, line.rstrip("\r\n"), separator)
            continue
        # A quoted cell may go on in the next lines.
        record = chain([line.strip() if separator == " " else line], (it for _, it in numbered))
        try:
            cells = next(
                csv.reader(record, delimiter=separator, skipinitialspace=True, strict=True)
            )
        except csv.Error as error:
            raise source.error(
                "not_a_table",
                "line {number}: this cannot be read as a table ({error}); "
                "look for a stray quotation mark, or export the file again",
                number=number,
                error=error,
            ) from None
        yield Row(number, cells)


def _separator(lines: list[str]) -> str:
    """Choose the separator that yields the most numbers, since commas can be decimal marks."""
    starts = [line[:300].rstrip() for line in lines if line.strip()]
    if _ONE_COLUMN.fullmatch("\n".join(starts)):
        return "\t"
    present = [mark for mark in _SEPARATORS if any(mark in line for line in starts)]
    if sum(any(mark in line for mark in present) for line in starts) * 4 <= len(starts):
        present.append(" ")
    if len(present) == 1:
        return present[0]

    def merit(mark: str) -> tuple[int, int]:
        rows = [row for row in (line.split(mark) for line in starts) if len(row) > 1]
        cells = (cell.strip(' "') for row in rows for cell in row)
        return sum(map(is_number, cells)), len(rows)

    return max(present, key=merit)
