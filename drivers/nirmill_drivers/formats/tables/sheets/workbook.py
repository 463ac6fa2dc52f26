"""Excel and OpenDocument workbooks, through python-calamine."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import IO

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from nirmill_drivers.audience import option
from nirmill_drivers.formats.source import MAX_FILE_BYTES, Source
from nirmill_drivers.formats.tables.sheets.percentages import as_shown, hides_percentages
from nirmill_drivers.formats.tables.sheets.row import Cell, Row
from nirmill_drivers.formats.tables.sheets.sheet import Sheet

MAX_SHEET_CELLS = 50_000_000

# Cells that are only formatted close themselves, and take no memory.
_FILLED_CELL = re.compile(rb"""c [^<>]{0,40}?r=["']([A-Za-z]{1,9})(\d{1,12})["'][^<>/]{0,200}>""")


def read_sheets(source: Source) -> Iterator[Sheet]:
    with source.parsing("Excel"):
        if (data := source.data).startswith(b"PK"):
            _check_unpacked_size(source)
            data = as_shown(data)
        if hides_percentages(source.data):
            raise source.error(
                "percent_cells", "it has cells that are formatted as percent; save it as xlsx"
            )
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for name in _wanted_sheets(source, book):
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            if sheet.start is not None:
                rows = enumerate(sheet.iter_rows(), 1)
                cells = (Row(number, list(map(_cell, row))) for number, row in rows)
                yield Sheet(source, cells, name)


def _wanted_sheets(source: Source, book: CalamineWorkbook) -> list[str]:
    tabs = [tab for tab in book.sheets_metadata if tab.typ == SheetTypeEnum.WorkSheet]
    if (wanted := source.hints.sheet) is None:
        return [tab.name for tab in tabs if tab.visible == SheetVisibleEnum.Visible]
    if names := [tab.name for tab in tabs if tab.name.casefold() == wanted.casefold()]:
        return names
    known = ", ".join(repr(tab.name) for tab in tabs[:20])
    raise source.error(
        "no_such_sheet",
        "{sheet_option} names none of its sheets; it has {known}",
        sheet_option=option("sheet", wanted),
        known=known,
    )


def _cell(value: object) -> Cell:
    if isinstance(value, (float, str)):
        return value
    if type(value) is int:
        return float(value)
    return value.isoformat() if hasattr(value, "isoformat") else str(value).lower()


def _check_unpacked_size(source: Source) -> None:
    """The library lays out a sheet's whole rectangle, and ends the process if that fails."""
    with zipfile.ZipFile(io.BytesIO(source.data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
            raise source.error(
                "workbook_too_large", "unpacked, it is above the limit of 1 GiB; save it as CSV"
            )
        for member in archive.infolist():
            # Reading to the end also proves the stated size, by the checksum.
            with archive.open(member) as content:
                if _area(content) > MAX_SHEET_CELLS:
                    raise source.error(
                        "sheet_too_large",
                        "a sheet spans more than the limit of {max_sheet_cells:,} cells; "
                        "delete stray cells far from the table, or save it as CSV",
                        max_sheet_cells=MAX_SHEET_CELLS,
                    )


def _area(xml: IO[bytes]) -> int:
    width = height = 0
    tail = b""
    while (chunk := xml.read(2**20)) and width * height <= MAX_SHEET_CELLS:
        if cells := _FILLED_CELL.findall(tail + chunk):
            columns, rows = map(set, zip(*cells, strict=True))
            width = max(width, *map(_column_number, columns))
            height = max(height, *map(int, rows))
        tail = chunk[-300:]
    return width * height


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(letters.upper()[::-1]))
