"""Spectra in a table, one to a row or one to a column."""

import math
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import is_missing, plain_number
from nirmill_drivers.formats.axis import AXIS_LABEL, Axis, axis_point, find_axis
from nirmill_drivers.formats.columns import (
    decimal_mark,
    id_column,
    id_rank,
    key,
    text_columns,
    with_marks,
)
from nirmill_drivers.formats.meaning import Block, quantity_named, raman_error, unit_named
from nirmill_drivers.formats.sheet import Cell, Row, Sheet, cell_text, sheets_of
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.table import data_rows
from nirmill_drivers.spectra import Quantity

_QUANTITY_KEYS = re.compile(r"quantity|yunits?|yaxis(units?)?|ordinate|datatype|dataformat")
_UNIT_KEYS = re.compile(r"xunits?|xaxis(units?)?|axis(units?)?|abscissa")
_SIGNAL = re.compile(r"signal|intensity|counts", re.IGNORECASE)
_ANONYMOUS = re.compile(r"|v2|y|values?|data|spectrum|col(umn)?2?|1")
_ID_ENDING = re.compile(r"(^|[\W_])(id|name|no|nr|number|code)\W*$", re.IGNORECASE)


def read(source: Source) -> Iterator[Block]:
    found = False
    for sheet in sheets_of(source):
        if (block := _block(sheet)) is not None and len(block.samples):
            found = True
            yield block
    if not found:
        raise source.error(
            "no spectra were found; a table needs wavelengths in nm or cm-1 (not channel numbers) "
            "as a header row or first column, such as 1100, 1102, 1104, and values beside them"
        )


def _block(sheet: Sheet) -> Block | None:
    header, column = _axis_row(sheet), _axis_column(sheet)
    if column and header:
        # Numbered samples look like an axis too.
        corner = sheet.head[max(column[1].positions[0] - 1, 0)].text(column[0])
        names_axis = AXIS_LABEL.search(corner) and id_rank(corner) is None
        is_data = header[0] in column[1].positions and column[1].merit[0] > header[1].merit[0]
        is_likelier = column[1].merit[0] and column[1].merit[:2] > header[1].merit[:2]
        if not (names_axis or is_data or is_likelier):
            column = None
    if column:
        return _in_columns(sheet, *column)
    return _in_rows(sheet, *header) if header else None


def _axis_row(sheet: Sheet) -> tuple[int, Axis] | None:
    short = None
    for at, row in enumerate(sheet.head):
        axis = find_axis(row.cells, unit_named(row.text(0))[1]) if len(row.cells) > 2 else None
        if axis and len(axis.positions) >= 8:
            return at, axis
        if axis and not short:
            short = at, axis
    return short


def _axis_column(sheet: Sheet) -> tuple[int, Axis] | None:
    # An empty column or a row number may come first.
    for column in range(3):
        cells = [row.cells[column] if column < len(row.cells) else "" for row in sheet.head]
        axis = find_axis(cells, max((unit_named(str(cell))[1] for cell in cells[:40]), default=1))
        if axis and sheet.head[axis.positions[0]].width > column + 1:
            return column, axis
    return None


def _in_rows(sheet: Sheet, header_at: int, axis: Axis) -> Block:
    header = sheet.head[header_at]
    others = sorted(set(range(header.width)) - set(axis.positions))
    first, last = axis.positions[0], axis.positions[-1]
    contiguous = last - first + 1 == len(axis.positions)
    spectral = itemgetter(slice(first, last + 1)) if contiguous else itemgetter(*axis.positions)
    values, cells = array("d"), [list[Cell]() for _ in others]
    mark = None
    for count, row in enumerate(data_rows(sheet, header_at), 1):
        sheet.source.check_size(count, header.width)
        if len(row.cells) <= last:
            raise sheet.error(
                row,
                f"it has {len(row.cells)} cells, but the header has {header.width}; "
                "the file may be cut short, so export it again or remove the line",
            )
        values.extend(_values(sheet, row, spectral(row.cells)))
        for column, at in zip(cells, others, strict=True):
            column.append(row.cells[at] if at < len(row.cells) else "")
        mark = mark or decimal_mark(spectral(row.cells)[:20])
    matrix = np.frombuffer(values).reshape(-1, len(axis.positions))
    names = [header.text(at) for at in others]
    corner = next((name for name in names[:1] if AXIS_LABEL.search(name)), "")
    samples = _take_samples(sheet, names, cells, len(matrix))
    block = Block(matrix, axis.values, samples, columns={})
    columns = with_marks(text_columns(names, cells, sheet.separator, mark))
    label = f"{axis.label} {corner}"
    return _described(sheet, block, columns, sheet.head[:header_at], label, label)


def _take_samples(sheet: Sheet, names: list[str], cells: list[list[Cell]], count: int) -> list[str]:
    """Return the ids, and remove their column unless it also has a meaning of its own."""
    column = id_column(names)
    first = next((at for at, name in enumerate(names) if name or any(cells[at])), None)
    if column is None and first is not None and not names[first]:
        column = first
    if column is None and first is not None and AXIS_LABEL.search(names[first]):
        column = first
    ids = [""] * count
    if column is not None:
        del names[column]
        ids = list(map(cell_text, cells.pop(column)))
    elif first is not None:
        texts = list(map(cell_text, cells[first]))
        are_names = not any(plain_number(text, ".") or plain_number(text, ",") for text in texts)
        if _ID_ENDING.search(names[first]) or (are_names and len(set(texts)) * 20 > count > 1):
            ids = texts
    return sheet.source.sample_ids(ids)


def _in_columns(sheet: Sheet, column: int, found: Axis) -> Block:
    start = found.positions[0]
    above = sheet.head[:start]
    width = max(sheet.head[at].width for at in found.positions)
    title = next((row for row in reversed(above) if AXIS_LABEL.search(row.text(column))), None)
    if title is None or title is not above[-1]:
        title = title if title and title.width == width else None
    unit_label = f"{found.label} {title.text(column) if title else ''}"
    axis, matrix, below = _read_columns(sheet, column, start, width, unit_named(unit_label)[1])
    labelled = [row for row in (*above, *below) if column + 1 < row.width <= width]
    named = [row for row in labelled if row.width == width or row is title]
    ids_at = id_column([row.text(column) for row in named])
    ids_row = named[ids_at] if ids_at is not None else title or next(iter(named), Row(0, ()))
    if title is None and ids_at is None and named and named[0].text(column).endswith(":"):
        ids_row = Row(0, ())
    positions = range(column + 1, width)
    headings = [(title or ids_row).text(at) for at in positions]
    keep, quantity_label = _spectral_columns(sheet, headings, axis, matrix)
    ids = [ids_row.text(positions[at]) for at in keep]
    if ids_at is None and (
        (quantity_named(ids[0]) and len(set(ids)) == 1)
        or (len(ids) == 1 and _ANONYMOUS.fullmatch(key(ids[0])))
    ):
        ids = [""] * len(ids)
    facts = [row for row in labelled if ids_row.number and row.number > ids_row.number]
    facts = [row for row in facts if row is not title]
    columns = text_columns(
        [row.text(column).rstrip(":") for row in facts],
        [[(*row.cells, *[""] * width)[positions[at]] for at in keep] for row in facts],
        sheet.separator,
        decimal_mark(sheet.head[start].cells[:20]),
    )
    block = Block(np.ascontiguousarray(matrix.T[keep]), axis, sheet.source.sample_ids(ids))
    quantity_label = quantity_label or unit_label
    return _described(sheet, block, with_marks(columns), above, unit_label, quantity_label)


def _read_columns(
    sheet: Sheet, column: int, start: int, width: int, scale: float
) -> tuple[Floats, Floats, list[Row]]:
    """Return the axis, the (channels, scans) values, and the rows below them."""
    axis, values = array("d"), array("d")
    below: list[Row] = []
    for row in sheet.rows(start):
        point = axis_point(row.cells[column], scale) if column < len(row.cells) else None
        if point is None:
            below.append(row)
            continue
        if below:
            raise sheet.error(
                below[0], f"{below[0].text(column)[:40]!r} is not a wavelength; correct the row"
            )
        if len(row.cells) < width or row.width > width:
            raise sheet.error(
                row, f"it has {row.width} cells, but other rows have {width}; export the file again"
            )
        axis.append(point.value)
        values.extend(_values(sheet, row, row.cells[column + 1 : width]))
        sheet.source.check_size(width, len(axis))
    return np.frombuffer(axis), np.frombuffer(values).reshape(len(axis), -1), below


def _spectral_columns(
    sheet: Sheet, headings: list[str], axis: Floats, matrix: Floats
) -> tuple[list[int], str]:
    """Choose the columns that are spectra, and return the heading that says what they hold."""
    keep = [at for at in range(len(headings)) if not np.array_equal(matrix[:, at], axis)]
    if not keep or any(unit_named(headings[at])[0] for at in keep):
        raise sheet.source.error("its spectra do not share one axis; export one file for each")
    # An instrument's export puts the raw signals, and perhaps reflectance, beside absorbance.
    for quantity in Quantity:
        if stated := [at for at in keep if quantity_named(headings[at]) is quantity]:
            rest = [headings[at] for at in keep if at not in stated]
            if all(quantity_named(heading) or _SIGNAL.search(heading) for heading in rest):
                return stated, headings[stated[0]]
    return keep, ""


def _described(
    sheet: Sheet,
    block: Block,
    columns: dict[str, list[str]],
    above: list[Row],
    unit_label: str,
    quantity_label: str,
) -> Block:
    """Add what the labels, the ``Name: value`` lines above and a quantity column state."""
    quantity = quantity_named(quantity_label)
    for row in above:
        name, _, value = f"{row.text(0).rstrip(':= ')}:{row.text(1)}".partition(":")
        if _QUANTITY_KEYS.fullmatch(key(name)):
            quantity = quantity or quantity_named(value)
        elif _UNIT_KEYS.fullmatch(key(name)):
            unit_label += f" {value}"
        elif key(name) == "serialnumber":
            columns.setdefault("instrument", [value.strip(": ")] * len(block.samples))
    if "raman" in unit_label.casefold():
        raise raman_error(sheet.source.path)
    # A mill's own "quantity" column holds tonnes.
    stated = set(columns.get("quantity", [""])) - {""}
    if stated and stated <= set(Quantity):
        if len(stated) > 1:
            raise sheet.source.error("its rows hold different quantities; split the file")
        quantity = Quantity(stated.pop())
        del columns["quantity"]
    return replace(block, unit=unit_named(unit_label)[0], quantity=quantity, columns=columns)


def _values(sheet: Sheet, row: Row, cells: Sequence[Cell]) -> "array[float]":
    try:
        return array("d", list(map(float, cells)))
    except ValueError:
        return array("d", [_value(sheet, row, cell) for cell in cells])


def _value(sheet: Sheet, row: Row, cell: Cell) -> float:
    try:
        # No spectrum in use reaches a thousand, so a comma can only be the decimal mark.
        return float(cell.replace(",", ".")) if isinstance(cell, str) else cell
    except ValueError:
        text = cell_text(cell)
    if plain := plain_number(text, ".") or plain_number(text, ","):
        return float(plain)
    if is_missing(text):
        return math.nan
    raise sheet.error(
        row,
        f"{text[:40]!r} in column {row.cells.index(cell) + 1} is not a number; "
        "correct it or remove the scan",
    )
