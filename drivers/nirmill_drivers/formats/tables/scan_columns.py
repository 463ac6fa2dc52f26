"""A table with the axis down its side and one scan in each column, as instruments export."""

import re
from array import array

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import is_missing, is_number
from nirmill_drivers.formats.meaning import Block, quantity_named, unit_named
from nirmill_drivers.formats.tables.axis import AXIS_LABEL, Axis, axis_point, axis_scale
from nirmill_drivers.formats.tables.columns import decimal_mark, id_column, key, text_columns
from nirmill_drivers.formats.tables.sheets.sheet import Row, Sheet
from nirmill_drivers.formats.tables.statements import with_statements
from nirmill_drivers.spectra import Quantity

_SIGNAL = re.compile(r"signal|intensity|counts", re.IGNORECASE)
_ANONYMOUS = re.compile(r"|v2|y|au|values?|data|intensity|spectrum|col(umn)?2?|1")
_NO_ROW = Row(0, ())


def read_scan_columns(sheet: Sheet, column: int, found: Axis) -> Block:
    above = sheet.head[: found.positions[0]]
    width = max(sheet.head[at].width for at in found.positions)
    scans = range(column + 1, width)
    titles = [
        row
        for row in above
        if AXIS_LABEL.search(label := row.text(column))
        and (row is above[-1] or (row.width == width and not label.endswith(":")))
    ]
    unit_label = " ".join([found.label, *(row.text(column) for row in titles)])
    scale = max((axis_scale(row.text(column)) for row in above), default=1)
    axis, matrix, below = _read_values(sheet, len(above), column, width, scale)
    labelled = [row for row in (*above, *below) if column + 1 < row.width <= width]
    names = _names_row(sheet, [row for row in labelled if row.width == width], titles, column)
    headings = [" ".join(row.text(at) for row in titles or [names]).strip() for at in scans]
    keep, quantity_label = _spectral_columns(sheet, headings, axis, matrix)
    ids = [names.text(scans[at]) for at in keep]
    is_alone = len(ids) == 1 and (_ANONYMOUS.fullmatch(key(ids[0])) or is_missing(ids[0]))
    if is_alone or (names in titles and len(set(ids)) == 1 and quantity_named(ids[0])):
        ids = [""] * len(ids)
    facts = [
        row
        for row in labelled
        if 0 < names.number < row.number and row not in titles and not is_missing(row.text(column))
    ]
    columns = text_columns(
        [row.text(column).rstrip(":") for row in facts],
        [[row.cell(scans[at]) for at in keep] for row in facts],
        sheet.separator,
        decimal_mark(sheet.head[len(above)].cells[:50]),
    )
    block = Block(matrix.T[keep], axis, sheet.source.sample_ids(ids), columns=columns)
    return with_statements(sheet, block, above, unit_label, quantity_label or unit_label)


def _names_row(sheet: Sheet, full: list[Row], titles: list[Row], column: int) -> Row:
    """Return the row that names the scans."""
    if (at := id_column([row.text(column) for row in full])) is not None:
        return full[at]
    if titles:
        return titles[0]
    for row in full:
        label, value = row.text(column), row.text(column + 1)
        # A first row of values whose wavelength is spoilt must not pass for a heading.
        is_no_name = row is full[0] or is_missing(label) or re.search(r"\d{3}", label)
        if is_no_name and is_number(value) and not value.isdigit():
            raise _not_a_wavelength(sheet, row, column)
    return next((row for row in full if not row.text(column).endswith(":")), _NO_ROW)


def _read_values(
    sheet: Sheet, start: int, column: int, width: int, scale: float
) -> tuple[Floats, Floats, list[Row]]:
    """Return the axis, the (channels, scans) values, and the rows below them."""
    axis, values = array("d"), array("d")
    below: list[Row] = []
    sheet.expect_numbers(range(column + 1, width), sheet.head[start])
    for row in sheet.rows(start):
        point = axis_point(row.cell(column), scale)
        if point is None and len(below) < 1000 and not is_number(row.text(column)):
            below.append(row)
            continue
        if below or point is None:
            raise _not_a_wavelength(sheet, [*below, row][0], column)
        if len(row.cells) < width or row.width > width:
            raise sheet.error(
                row, f"it has {row.width} cells, but other rows have {width}; export the file again"
            )
        axis.append(point.value)
        sheet.add_values(values, row, row.cells[column + 1 : width])
        sheet.source.check_size(width, len(axis))
    return np.frombuffer(axis), np.frombuffer(values).reshape(len(axis), width - column - 1), below


def _spectral_columns(
    sheet: Sheet, headings: list[str], axis: Floats, matrix: Floats
) -> tuple[list[int], str]:
    """Choose the columns that are spectra, and return the heading that says what they hold."""
    keep = [at for at in range(len(headings)) if not np.array_equal(matrix[:, at], axis)]
    if not keep or any(unit_named(headings[at])[0] and matrix[0, at] > 150 for at in keep):
        raise sheet.source.error("its spectra do not share one axis; export one file for each")
    # An instrument's export puts the raw signals, and perhaps reflectance, beside absorbance.
    named = {at: quantity_named(headings[at]) for at in keep}
    if all(named[at] or _SIGNAL.search(headings[at]) for at in keep):
        for quantity in Quantity:
            if stated := [at for at in keep if named[at] is quantity]:
                return stated, headings[stated[0]]
    return keep, ""


def _not_a_wavelength(sheet: Sheet, row: Row, column: int) -> Exception:
    return sheet.error(row, f"{row.text(column)[:40]!r} is not a wavelength; correct the row")
