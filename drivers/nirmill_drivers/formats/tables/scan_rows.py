"""A table with the axis in its header and one scan in each row."""

import re
from array import array
from operator import itemgetter

import numpy as np

from nirmill_drivers.cells import is_number
from nirmill_drivers.formats.meaning import Block
from nirmill_drivers.formats.tables.axis import AXIS_LABEL, Axis
from nirmill_drivers.formats.tables.columns import decimal_mark, id_column, text_columns
from nirmill_drivers.formats.tables.sheets.sheet import Cell, Sheet, cell_text
from nirmill_drivers.formats.tables.statements import with_statements
from nirmill_drivers.formats.tables.table import data_rows

_ID_ENDING = re.compile(r"(^|[\W_])(id|name|no|nr|number|code)\W*$", re.IGNORECASE)


def read_scan_rows(sheet: Sheet, header_at: int, axis: Axis) -> Block:
    header = sheet.head[header_at]
    width = header.width
    others = sorted(set(range(width)) - set(axis.positions))
    first, last = axis.positions[0], axis.positions[-1]
    contiguous = last - first + 1 == len(axis.positions)
    spectral = itemgetter(slice(first, last + 1)) if contiguous else itemgetter(*axis.positions)
    if contiguous:
        sheet.expect_numbers(range(first, last + 1), header)
    values, cells = array("d"), [list[Cell]() for _ in others]
    mark = None
    for count, row in enumerate(data_rows(sheet, header_at), 1):
        sheet.source.check_size(count, width)
        if len(row.cells) <= last:
            raise sheet.error(
                row,
                f"it has {len(row.cells)} cells, but the header has {width}; "
                "the file may be cut short, so export it again or remove the line",
            )
        scan = spectral(row.cells)
        sheet.add_values(values, row, scan)
        for column, at in zip(cells, others, strict=True):
            column.append(row.cell(at))
        if mark is None and count < 20:
            mark = decimal_mark(scan[:50])
    matrix = np.frombuffer(values).reshape(-1, len(axis.positions))
    names = [header.text(at) for at in others]
    label = " ".join([axis.label, *filter(AXIS_LABEL.search, names[:1])])
    samples = sheet.source.sample_ids(_take_ids(names, cells) or [""] * len(matrix))
    columns = text_columns(names, cells, sheet.separator, mark)
    block = Block(matrix, axis.values, samples, columns=columns)
    return with_statements(sheet, block, sheet.head[:header_at], label, label)


def _take_ids(names: list[str], cells: list[list[Cell]]) -> list[str] | None:
    """Return the ids, and remove their column unless it may have a meaning of its own."""
    column = id_column(names)
    if column is None:
        column = next((at for at, name in enumerate(names) if name or any(cells[at])), None)
        if column is None:
            return None
        if names[column] and not AXIS_LABEL.search(names[column]):
            ids = list(map(cell_text, cells[column]))
            # Repeats are normal, but a column with few values holds classes.
            is_varied = len(ids) == 1 or len(set(ids)) > max(1, len(ids) / 20)
            are_names = is_varied and not any(map(is_number, ids))
            return ids if are_names or _ID_ENDING.search(names[column]) else None
    del names[column]
    return list(map(cell_text, cells.pop(column)))
