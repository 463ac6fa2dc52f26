"""Reads a table with the axis in its header and one scan in each row."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import is_missing, is_number
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.meaning.labels import key, names_signal, quantity_named
from nirmill_drivers.formats.meaning.settle import AXIS_RANGE
from nirmill_drivers.formats.tables.columns import decimal_mark, text_columns
from nirmill_drivers.formats.tables.ids import LOTS, choose_ids, header_rank, is_row_number
from nirmill_drivers.formats.tables.rows import is_comment, is_statistic, is_units, statistics_among
from nirmill_drivers.formats.tables.sheet import Cell, Row, Sheet, cell_text
from nirmill_drivers.formats.tables.spectra.axis import (
    AXIS_LABEL,
    Axis,
    axis_point,
    find_axis,
    restates_axis,
)
from nirmill_drivers.formats.tables.spectra.ends import without_lab_columns
from nirmill_drivers.formats.tables.spectra.signals import without_signals
from nirmill_drivers.formats.tables.spectra.statements import with_statements

# What programs write above a scan that has no name.
_ANONYMOUS = re.compile(r"|v2|y|au|values?|data|intensity|spectrum|col(umn)?2?|1")


def read_scans(sheet: Sheet, header_at: int, axis: Axis, above: Sequence[Row]) -> Iterator[Block]:
    """Yield a block for each header. ``above`` has the rows that may say what the scans are."""
    before = sheet.head[:header_at][-1:]
    parts = [_Scans(sheet, sheet.head[header_at], axis, before)]
    for row in sheet.rows(header_at + 1):
        if other_axis := parts[-1].add(row):
            parts.append(_Scans(sheet, row, other_axis, []))
    return (part.block(above) for part in parts if part.labels)


class _Scans:
    """The rows under one header."""

    def __init__(self, sheet: Sheet, header: Row, axis: Axis, before: Sequence[Row]) -> None:
        self._sheet, self._header, self._axis = sheet, header, axis
        self._others = sorted(set(range(header.width)) - {*axis.positions, *axis.left_out})
        first, last = axis.positions[0], axis.positions[-1]
        is_contiguous = last - first + 1 == len(axis.positions) and not axis.left_out
        self._span = (
            (first, last - first + 1, len(header.cells) - last - 1) if is_contiguous else None
        )
        # A header may take further rows: for names, units, or the axis in other units.
        self._headers = [header, *(row for row in before if row.width == header.width)]
        self._section = next(filter(None, map(_section_title, before)), header.text(0))
        self._values, self._sections = bytearray(), list[str]()
        self.labels: list[Sequence[Cell]] = []

    def add(self, row: Row) -> Axis | None:
        """Take a row, unless it is the header of other scans. Then return their axis."""
        plain = self._span and self.labels and self._sheet.split(row, *self._span)
        if plain and plain[1][0] < AXIS_RANGE[0] and plain[0][:1] != self._header.cells[:1]:
            self._keep(*plain)
        elif (title := _section_title(row)) or row.cells[1:] == self._header.cells[1:]:
            self._section = title or _kind(row.text(0)) or self._section
        elif axis := self.labels and self._other_axis(row):
            return axis
        elif not self._is_remark(row):
            self._add_cell_by_cell(row)
        return None

    def _other_axis(self, row: Row) -> Axis | None:
        """Return the axis in a row that is the header of further scans."""
        labels = list(map(row.text, self._others))
        is_titled = any(map(AXIS_LABEL.search, labels)) or row.text(0) == self._header.text(0) != ""
        middle = row.cell(self._axis.positions[len(self._axis.positions) // 2])
        axis = (
            find_axis(row.cells) if (is_titled or not any(labels)) and axis_point(middle) else None
        )
        return axis if axis and (axis.is_regular or is_titled) else None

    def _is_remark(self, row: Row) -> bool:
        """Whether a row holds no scan. One above the first scan is kept as part of the header."""
        if self._sheet.is_turned or not self.labels:
            cells = [row.text(at) for at in self._axis.positions[:5]]
            is_text = self._sheet.is_turned and not any(
                is_number(it) or is_missing(it) for it in cells
            )
            if not any(map(is_number, cells)) and (is_text or is_units(row)):
                if not self.labels:
                    self._headers.append(row)
                return True
        is_short = row.width <= self._axis.positions[-1]
        return is_comment(row, self._header.width) or (is_short and is_statistic(row.first))

    def _add_cell_by_cell(self, row: Row) -> None:
        positions = self._axis.positions
        if not self._sheet.is_turned:
            self._sheet.require_width(row, positions[-1] + 1, self._header.width)
        cells = (
            row.cells[positions[0] : positions[-1] + 1]
            if self._span
            else list(map(row.cell, positions))
        )
        scan = self._sheet.numbers(row, cells)
        if not restates_axis(scan, self._axis.values):
            self._keep(list(map(row.cell, self._others)), scan)
        elif not self.labels:
            self._headers.append(row)

    def _keep(self, labels: Sequence[Cell], scan: Floats) -> None:
        self._sheet.source.check_size(len(self.labels) + 1, len(scan))
        self._values += scan.data
        self._sections.append(self._section)
        self.labels.append(labels)

    def block(self, above: Sequence[Row]) -> Block:
        sheet, axis = self._sheet, self._axis
        ids, id_header, columns, statistics = self._ids_and_columns()
        values = np.frombuffer(self._values).reshape(len(ids), -1)
        block = Block(values, axis.values, ids, columns=columns)
        if axis.left_out:
            block = block.remark(f"of several sets of columns, those headed {axis.label!r}")
        rows = [row for row in range(len(ids)) if row not in statistics]
        block = block.take(rows) if statistics else block
        block = without_signals(sheet.source, block, [self._sections[it] for it in rows])
        block = without_lab_columns(sheet.source, self._with_ids(block, id_header))
        corners = filter(_describes_spectrum, (self._header.text(it) for it in self._others[:3]))
        labels = [axis.label, *corners, *(row.text(axis.positions[0]) for row in self._headers[1:])]
        return with_statements(sheet, block, above, " ".join(filterfalse(is_number, labels)))

    def _ids_and_columns(self) -> tuple[list[str], str | None, dict[str, list[str]], set[int]]:
        """Return the ids, their header, the other columns, and the rows that are statistics."""
        sheet, names = self._sheet, list(map(self._name, self._others))
        cells = list(zip(*self.labels, strict=False))[: len(names)]
        texts = [list(map(cell_text, column)) for column in cells]
        at = choose_ids(sheet.source, names, texts)
        ids, header = ([""] * len(self.labels), None) if at is None else (texts[at], names[at])
        # A column of lots or codes stays among the columns too, since a user may group by it.
        is_only_id = sheet.is_turned or not header or header_rank(header) not in (None, LOTS)
        kept = [
            it
            for it, name in enumerate(names)
            if not (it == at and is_only_id)
            and not (key(name)[:7] in ("", "unnamed") and is_row_number(name, texts[it]))
        ]
        scans = (row.cells[self._axis.positions[0] :][:50] for row in sheet.head[1:20])
        mark = next(filter(None, map(decimal_mark, scans)), None)
        columns = text_columns(
            [names[it] for it in kept], [cells[it] for it in kept], sheet.separator, mark
        )
        return ids, header, columns, statistics_among(ids, texts)

    def _with_ids(self, block: Block, column: str | None) -> Block:
        """Name the scans. A heading such as "Absorbance" or "y" gives way to the file's name."""
        ids = block.samples
        is_alone = len(ids) == 1 and (_ANONYMOUS.fullmatch(key(ids[0])) or is_missing(ids[0]))
        is_quantity = len(set(ids)) == 1 and quantity_named(ids[0])
        if header_rank(column or "") is None and (is_alone or is_quantity):
            ids = [""] * len(ids)
        place = f"column '{column}'" if column else "the column without a header"
        place = "the headings" if self._sheet.is_turned else place
        return replace(block, samples=self._sheet.source.sample_ids(ids), ids_from=place)

    def _name(self, column: int) -> str:
        """Return a column's name. A word about the axis in the table's corner is not a name."""
        texts = (
            row.text(column).rstrip(":")
            for row in self._headers
            if not is_units(row) or row is self._header
        )
        is_corner = not column or self._sheet.is_turned
        return next((it for it in texts if it and not (is_corner and _describes_spectrum(it))), "")


def _kind(text: str) -> str:
    """Return a text if it announces absorbance, raw signal or the like."""
    return text if quantity_named(text) or names_signal(text) else ""


def _section_title(row: Row) -> str:
    return _kind(row.first) if row.width == 1 else ""


def _describes_spectrum(corner: str) -> bool:
    is_bare_quantity = key(corner) in ("absorbance", "reflectance", "transmittance")
    return is_bare_quantity or bool(AXIS_LABEL.search(corner))
