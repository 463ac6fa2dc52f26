"""Splits text into rows of cells."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice

import msgspec

from nirmill_drivers.cells import is_number
from nirmill_drivers.formats.meaning import AXIS_RANGE
from nirmill_drivers.formats.source import Source

_SEPARATORS = "\t;,|"
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?[\s,;]*', re.IGNORECASE)
_SAMPLE_LINES = 160
# Four times as fast as float(), with the same results.
_decode_numbers = msgspec.json.Decoder(list[float]).decode


class Delimited:
    """Iterates over (line number, cells).

    Once ``numbers`` names the columns of the spectrum, in rows of ``length`` cells, these come
    as floats wherever they are plainly written.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        lines = source.lines()
        head = list(islice(lines, _SAMPLE_LINES))
        if head and (stated := _SEPARATOR_LINE.fullmatch(head[0])):
            self.separator, head[0] = stated[1], ""
        else:
            self.separator = _separator(head)
        self._lines: Iterator[str] = chain(head, lines)
        if self.separator == " ":
            self._lines = map(str.strip, self._lines)
        self.numbers = range(0)
        self.length = 0

    def __iter__(self) -> Iterator[tuple[int, list[str] | list[str | float]]]:
        number = 1
        for line in self._lines:
            if 0 < self.length < len(line) and (quick := self._split_quickly(line)):
                yield number, quick
                number += 1
                continue
            try:
                # A quoted cell may go on over further lines.
                cells, count = self._split(chain([line], self._lines))
            except csv.Error as error:
                raise self._source.error(
                    f"line {number}: this cannot be read as a table ({error}); "
                    "look for a stray quotation mark, or export the file again"
                ) from None
            yield number, cells
            number += count

    def _split(self, lines: Iterator[str]) -> tuple[list[str], int]:
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        return next(reader), reader.line_num

    def _split_quickly(self, line: str) -> list[str | float] | None:
        """Return None for any line that needs a closer look."""
        separator, start, stop = self.separator, self.numbers.start, self.numbers.stop
        quoted, quote, rest = line.rstrip("\r\n").rpartition('"')
        try:
            before = self._split(iter([quoted + quote]))[0] if quote else []
            if quote and (len(before) > start or not rest.startswith(separator)):
                return None
            *plain, rest = rest[len(quote) :].split(separator, start - len(before))
            text, *after = rest.rsplit(separator, self.length - stop)
            if separator != ",":
                text = text.replace(",", ".").replace(separator, ",")
            values = _decode_numbers(f"[{text}]")
        except (csv.Error, ValueError, RecursionError):
            return None
        cells: list[str | float] = [*before, *plain, *values, *after]
        is_whole = len(cells) == self.length and len(values) == len(self.numbers)
        # A repeat of the header must stay text, to be recognised.
        return cells if is_whole and values[0] < AXIS_RANGE[0] else None


def _separator(lines: list[str]) -> str:
    """Choose the separator that yields the most numbers, since commas can be decimal marks."""
    starts = [line[:300].rstrip() for line in lines if line.strip()]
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
