"""A table with the axis down its side and one scan in each column, as instruments export."""

import re
from array import array
from dataclasses import replace

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import is_missing, is_number
from nirmill_drivers.formats.meaning.block import Block, Clue
from nirmill_drivers.formats.meaning.labels import key, names_signal, quantity_named, unit_named
from nirmill_drivers.formats.tables.columns import decimal_mark, text_columns
from nirmill_drivers.formats.tables.id_ranks import id_rank
from nirmill_drivers.formats.tables.ids import choose_ids
from nirmill_drivers.formats.tables.rows import is_summary, names_units
from nirmill_drivers.formats.tables.sheets.sheet import Row, Sheet
from nirmill_drivers.formats.tables.spectra.axis import (
    AXIS_LABEL,
    Axis,
    axis_point,
    axis_scale,
    channel_point,
    restates_axis,
)
from nirmill_drivers.formats.tables.spectra.lab_headers import without_lab_columns
from nirmill_drivers.formats.tables.spectra.signals import only_spectra, without_signal_rows
from nirmill_drivers.formats.tables.spectra.statements import with_statements

_ANONYMOUS = re.compile(r"|v2|y|au|values?|data|intensity|spectrum|col(umn)?2?|1")
_NO_ROW = Row(0, ())
_MOST_ROWS_BELOW = 1000


def read_scan_columns(sheet: Sheet, column: int, found: Axis) -> Block:
    above = sheet.head[: found.positions[0]]
    width = max(sheet.head[at].width for at in found.positions)
    titles = [
        row
        for row in above
        if AXIS_LABEL.search(label := row.text(column))
        and (row is above[-1] or (row.width == width and not label.endswith(":")))
    ]
    sampled = [sheet.head[at] for at in found.positions]
    numeric = [at for at in range(column + 1, width) if not _is_remarks(sampled, at)]
    axis, matrix, below = _read_values(sheet, found, column, width, numeric)
    labelled = [row for row in (*above, *below) if column + 1 < row.width <= width]
    names = _names_row(sheet, [row for row in labelled if row.width == width], titles, column)
    keep = _scan_positions([names.text(at) for at in numeric], matrix, axis)
    scans = [numeric[at] for at in keep]
    headings = [" ".join(row.text(at) for row in titles or [names]).strip() for at in scans]
    firsts = matrix[keep, 0]
    if not keep or any(
        unit_named(heading)[0] and first > 150 and not names_signal(heading)
        for heading, first in zip(headings, firsts, strict=True)
    ):
        raise sheet.source.error("its spectra do not share one axis; export one file for each")
    facts = [
        row
        for row in labelled
        if 0 < names.number < row.number and row not in titles and not is_missing(row.text(column))
    ]
    if titles and names not in titles and names.number > titles[0].number:
        facts = [row for row in labelled if row.number > titles[-1].number and row is not names]
    columns = text_columns(
        [row.text(column).rstrip(":") for row in facts],
        [[row.cell(at) for at in scans] for row in facts],
        sheet.separator,
        decimal_mark(sheet.head[len(above)].cells[:50]),
    )
    block = Block(matrix[keep], axis, [names.text(at) for at in scans], columns=columns)
    block, quantity = only_spectra(sheet.source, block, headings)
    block = replace(block, label=Clue(quantity, "its header") if quantity else None)
    block = without_signal_rows(sheet.source, _with_ids(sheet, block, names in titles), [])
    header_text = " ".join([found.label, *(row.text(column) for row in titles)])
    return with_statements(sheet, without_lab_columns(sheet.source, block), above, header_text)


def _scan_positions(names: list[str], matrix: Floats, axis: Floats) -> list[int]:
    """Pass over units, the axis in other units, and a mean or the like that closes the table."""
    last = max((at for at, name in enumerate(names) if not is_summary(name)), default=len(names))
    return [
        at
        for at, (name, values) in enumerate(zip(names[: last + 1], matrix, strict=False))
        if not (names_units(name) or restates_axis(values, axis))
        if not (name and is_missing(name) and np.isnan(values).all())
    ]


def _with_ids(sheet: Sheet, block: Block, are_headings: bool) -> Block:
    """A heading such as "Absorbance" or "y" is no id."""
    ids = block.samples
    is_alone = len(ids) == 1 and (_ANONYMOUS.fullmatch(key(ids[0])) or is_missing(ids[0]))
    if is_alone or not any(ids) or (are_headings and len(set(ids)) == 1 and quantity_named(ids[0])):
        block = replace(block, samples=sheet.source.sample_ids([""] * len(ids)))
        return block.remark("ids from the file's name")
    return replace(block, samples=sheet.source.sample_ids(ids)).remark("ids from the headings")


def _names_row(sheet: Sheet, full: list[Row], titles: list[Row], column: int) -> Row:
    """Return the row that names the scans."""
    labels = [row.text(column) for row in full]
    if sheet.source.hints.id_column in labels or any(id_rank(text) is not None for text in labels):
        cells = [[row.text(at) for at in range(column + 1, row.width)] for row in full]
        at = choose_ids(sheet.source, labels, cells)
        return _NO_ROW if at is None else full[at]
    if titles:
        return titles[0]
    for row, label in zip(full, labels, strict=True):
        value = row.text(column + 1)
        # A first row of values whose wavelength is spoilt must not pass for a heading.
        is_no_name = row is full[0] or is_missing(label) or re.search(r"\d{3}", label)
        if is_no_name and is_number(value) and not value.isdigit():
            raise _not_a_wavelength(sheet, row, column)
    return next((row for row in full if not row.text(column).endswith(":")), _NO_ROW)


def _read_values(
    sheet: Sheet, found: Axis, column: int, width: int, numeric: list[int]
) -> tuple[Floats, Floats, list[Row]]:
    """Return the axis, the (scans, channels) values, and the rows below them."""
    start = found.positions[0]
    scale = max((axis_scale(row.text(column)) for row in sheet.head[:start]), default=1)
    axis, values = array("d"), array("d")
    below: list[Row] = []
    is_all = len(numeric) == width - column - 1
    for row in sheet.rows(start):
        cell = row.cell(column)
        point = channel_point(cell) if found.is_channels else axis_point(cell, scale)
        if point is None and _starts_other_data(row):
            break
        if point is None and len(below) < _MOST_ROWS_BELOW and not is_number(row.text(column)):
            below.append(row)
            continue
        if below or point is None:
            raise _not_a_wavelength(sheet, [*below, row][0], column)
        if len(row.cells) < width or row.width > width:
            raise sheet.error(
                row, f"it has {row.width} cells, but other rows have {width}; export the file again"
            )
        axis.append(point.value)
        values.frombytes(
            sheet.numbers(
                row, row.cells[column + 1 : width] if is_all else [row.cells[at] for at in numeric]
            ).tobytes()
        )
        sheet.source.check_size(width, len(axis))
    return np.frombuffer(axis), np.frombuffer(values).reshape(len(axis), len(numeric)).T, below


def _is_remarks(rows: list[Row], column: int) -> bool:
    has_numbers = any(is_number(row.text(column)) for row in rows)
    return not has_numbers and not all(is_missing(row.text(column)) for row in rows)


def _starts_other_data(row: Row) -> bool:
    """Whether a title ends the spectrum, as ``***Lamp Ramp Up ADC***`` and ``Dark`` do."""
    return row.width == 1 and (row.text(0).startswith("***") or names_signal(row.text(0)))


def _not_a_wavelength(sheet: Sheet, row: Row, column: int) -> Exception:
    return sheet.error(row, f"{row.text(column)[:40]!r} is not a wavelength; correct the row")
