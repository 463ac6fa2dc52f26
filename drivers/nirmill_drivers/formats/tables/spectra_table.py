"""Spectra in a table: finds the axis, and so whether each scan is a row or a column."""

from collections.abc import Iterator

from nirmill_drivers.formats.meaning import Block
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.axis import AXIS_LABEL, Axis, axis_scale, find_axis
from nirmill_drivers.formats.tables.columns import id_rank
from nirmill_drivers.formats.tables.scan_columns import read_scan_columns
from nirmill_drivers.formats.tables.scan_rows import read_scan_rows
from nirmill_drivers.formats.tables.sheets.sheet import Sheet, sheets_of


def read(source: Source) -> Iterator[Block]:
    sheet_of: dict[str, str] = {}
    for sheet in sheets_of(source):
        if (block := _block(sheet)) is None or not len(block.samples):
            continue
        # Raw and treated copies of one set must not pass for repeat scans.
        if twice := next((sample for sample in block.samples if sample in sheet_of), None):
            raise source.error(
                f"the sheets '{sheet_of[twice]}' and '{sheet.name}' both hold spectra of "
                f"{twice!r}; save the sheet that you mean as a file of its own"
            )
        sheet_of |= dict.fromkeys(block.samples, sheet.name)
        yield block
    if not sheet_of:
        raise source.error(
            "no spectra were found; a table needs wavelengths in nm or cm-1 (not channel numbers) "
            "as a header row or first column, such as 1100, 1102, 1104, and values beside them"
        )


def _block(sheet: Sheet) -> Block | None:
    header, column = _axis_row(sheet), _axis_column(sheet)
    if column and (not header or _runs_down(sheet, header, column)):
        return read_scan_columns(sheet, *column)
    return read_scan_rows(sheet, *header) if header else None


def _runs_down(sheet: Sheet, header: tuple[int, Axis], column: tuple[int, Axis]) -> bool:
    """Choose between two candidates, since numbered samples look like an axis too."""
    (header_at, across), (column_at, down) = header, column
    if header_at in down.positions:
        return (down.is_regular, len(down.values)) > (across.is_regular, len(across.values))
    corner = sheet.head[header_at].text(column_at)
    is_id = id_rank(corner) is not None
    if down.is_named_like_ids:
        return False
    if AXIS_LABEL.search(corner) and not is_id:
        return down.is_regular or not across.is_regular
    # A table that was turned on its side keeps "sample" in its corner.
    if (corner and not is_id) or not down.is_regular:
        return False
    could_be_ids = across.is_counter or not across.is_regular
    if not down.is_counter:
        return could_be_ids
    # Some instruments step by one nm, but they leave no gaps.
    has_gaps = across.is_counter and len(across.values) >= 8 and not across.is_regular
    return has_gaps or (could_be_ids and across.is_named_like_ids)


def _axis_row(sheet: Sheet) -> tuple[int, Axis] | None:
    short = None
    for at, row in enumerate(sheet.head):
        axis = find_axis(row.cells, axis_scale(row.text(0))) if len(row.cells) > 2 else None
        if axis and len(axis.positions) >= 8:
            return at, axis
        if axis and not short:
            short = at, axis
    return short


def _axis_column(sheet: Sheet) -> tuple[int, Axis] | None:
    # An empty column or a row number may come first.
    for column in range(3):
        cells = [row.cell(column) for row in sheet.head]
        axis = find_axis(cells, max((axis_scale(str(cell)) for cell in cells[:40]), default=1))
        if axis and sheet.head[axis.positions[0]].width > column + 1:
            return column, axis
    return None
