"""A table with the axis in its header and one scan in each row."""

from array import array
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import is_number
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.meaning.labels import key, names_signal, quantity_named
from nirmill_drivers.formats.tables.columns import decimal_mark, text_columns
from nirmill_drivers.formats.tables.ids import take_ids
from nirmill_drivers.formats.tables.rows import data_rows, is_units
from nirmill_drivers.formats.tables.sheets.sheet import Cell, Row, Sheet, cell_text
from nirmill_drivers.formats.tables.spectra.axis import AXIS_LABEL, Axis, restates_axis
from nirmill_drivers.formats.tables.spectra.lab_headers import without_lab_columns
from nirmill_drivers.formats.tables.spectra.signals import without_signal_rows
from nirmill_drivers.formats.tables.spectra.statements import with_statements

# A header may take this many further rows, for units or the axis in other units.
_HEADER_ROWS = 3


def read_scan_rows(sheet: Sheet, header_at: int, axis: Axis) -> Block:
    header = sheet.head[header_at]
    others = sorted(set(range(header.width)) - {*axis.positions, *axis.left_out})
    matrix, cells, sections, extra = _read_rows(sheet, header_at, axis, others)
    # Under a header of two rows, the other columns may be named in either.
    above = [row for row in sheet.head[:header_at][-1:] if row.width == header.width]
    names = [_name([header, *above, *extra], at) for at in others]
    texts = [list(map(cell_text, column)) for column in cells]
    ids, remark, unused = take_ids(sheet.source, names, texts)
    kept = [at for at in range(len(names)) if at not in unused]
    first_scans = (row.cells[axis.positions[0] :][:50] for row in sheet.head[header_at + 1 :][:20])
    mark = next(filter(None, map(decimal_mark, first_scans)), None)
    columns = text_columns(
        [names[at] for at in kept], [cells[at] for at in kept], sheet.separator, mark
    )
    samples = sheet.source.sample_ids(ids or [""] * len(matrix))
    block = Block(matrix, axis.values, samples, columns=columns, remarks=(remark,))
    if axis.left_out:
        block = block.remark(f"of several sets of columns, those headed {axis.label!r}")
    if not len(matrix):
        return block
    block = without_lab_columns(sheet.source, without_signal_rows(sheet.source, block, sections))
    units = [row for row in sheet.head[header_at + 1 :][:_HEADER_ROWS] if is_units(row)]
    labels = [
        axis.label,
        *filter(_describes_spectrum, [header.text(at) for at in others[:1]]),
        *(row.text(axis.positions[0]) for row in (*above, *units)),
    ]
    text = " ".join(label for label in labels if not is_number(label))
    return with_statements(sheet, block, sheet.head[:header_at], text)


def _read_rows(
    sheet: Sheet, header_at: int, axis: Axis, others: Sequence[int]
) -> tuple[Floats, list[list[Cell]], list[str], list[Row]]:
    """Return the values, the other columns, each row's section title, and further header rows."""
    width, first, last = sheet.head[header_at].width, axis.positions[0], axis.positions[-1]
    is_contiguous = last - first + 1 == len(axis.positions)
    spectral = itemgetter(slice(first, last + 1)) if is_contiguous else itemgetter(*axis.positions)
    values, cells = array("d"), [list[Cell]() for _ in others]
    sections, extra = list[str](), list[Row]()
    above = _section_title(sheet.head[header_at - 1]) if header_at else ""
    section = above or sheet.head[header_at].text(0)
    has_sections = False
    for row in data_rows(sheet, header_at):
        if title := _section_title(row):
            section, has_sections = title, True
            continue
        sheet.source.check_size(len(sections) + 1, width)
        if len(row.cells) <= last:
            raise sheet.error(
                row,
                f"it has {len(row.cells)} cells, but the header has {width}; "
                "the file may be cut short, so export it again or remove the line",
            )
        scan = sheet.numbers(row, spectral(row.cells))
        if not sections and len(extra) < _HEADER_ROWS and restates_axis(scan, axis.values):
            extra.append(row)
            continue
        if scan[0] == axis.values[0] and np.array_equal(scan, axis.values):
            # The header again, with the title of a new block in its corner.
            if quantity_named(corner := row.text(0)) or names_signal(corner):
                section, has_sections = corner, True
            continue
        values.frombytes(scan.tobytes())
        sections.append(section)
        for column, at in zip(cells, others, strict=True):
            column.append(row.cell(at))
    matrix = np.frombuffer(values).reshape(-1, len(axis.positions))
    return matrix, cells, sections if has_sections else [], extra


def _section_title(row: Row) -> str:
    """Return the text of a row that only announces absorbance, raw signal or the like."""
    if row.text(1) or row.width != 1:
        return ""
    return title if quantity_named(title := row.text(0)) or names_signal(title) else ""


def _name(header_rows: Sequence[Row], column: int) -> str:
    """Return a column's name, which a word about the axis in the table's corner is not."""
    texts = (row.text(column) for row in header_rows)
    return next((text for text in texts if text and (column or not _describes_spectrum(text))), "")


def _describes_spectrum(corner: str) -> bool:
    is_bare_quantity = key(corner) in ("absorbance", "reflectance", "transmittance")
    return is_bare_quantity or bool(AXIS_LABEL.search(corner))
