"""Excel and OpenDocument workbooks, through python-calamine."""

import io
from collections.abc import Iterator

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from nirmill_drivers.formats.sheet import Cell, Row, Sheet
from nirmill_drivers.formats.source import Source


def read_sheets(source: Source) -> Iterator[Sheet]:
    with source.parsing("Excel"):
        book = CalamineWorkbook.from_filelike(io.BytesIO(source.data), load_merged_cells=False)
        for tab in book.sheets_metadata:
            if tab.typ == SheetTypeEnum.WorkSheet and tab.visible == SheetVisibleEnum.Visible:
                sheet = book.get_sheet_by_name(tab.name)
                if sheet.start is not None:
                    rows = enumerate(sheet.iter_rows(), 1)
                    cells = (Row(number, list(map(_cell, row))) for number, row in rows)
                    yield Sheet.of(source, cells, tab.name)


def _cell(value: object) -> Cell:
    if isinstance(value, str | float):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return float(value)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
