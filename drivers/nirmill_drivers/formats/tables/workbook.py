"""Excel and OpenDocument workbooks, through python-calamine."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from nirmill_drivers.audience import option
from nirmill_drivers.formats.source import MAX_FILE_BYTES, Source
from nirmill_drivers.formats.tables.sheet import Cell, Row, Sheet

MAX_SHEET_CELLS = 50_000_000

# Cells that are only formatted close themselves, and take no memory.
_FILLED_CELL = re.compile(rb"""c [^<>]{0,40}?r=["']([A-Za-z]{1,9})(\d{1,12})["'][^<>/]{0,200}>""")

_STYLES = "xl/styles.xml"
# A percent sign in quotes, or after one of these marks, is only printed.
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*]')
_OPEN_DOCUMENT = rb'<table:table-cell (?=[^<>]*value-type="percentage")[^<>]*?office:value="'
# A cell of one of the styles that holds a number, up to its value.
_EXCEL = (
    rb'<(?:\w+:)?c (?![^<>]*\bt="[^n])[^<>]*?\bs="(?:%s)"[^<>/]*>'
    rb"(?:<(?:\w+:)?f\b[^<>]*>(?:[^<>]*</(?:\w+:)?f>)?)?<(?:\w+:)?v>"
)
# The records of a cell's format with the built-in numbers 9 or 10, and of a format such as 0.0%.
_XLS = rb"\xe0\0\x14\0..[\t\n]\0[\0-\3]|\x1e\x04.\0[\xa4-\xff]..\0[\0\1][\0#0.,]+[ \0]*%"
_XLSB = rb"\x2f\x10[^\xff].[\t\n]\0|0\0( \0)?%\0"


def read_sheets(source: Source) -> Iterator[Sheet]:
    with source.parsing("Excel"):
        if (data := source.data).startswith(b"PK"):
            _check_unpacked_size(source)
            data = _with_percentages_as_shown(data)
        if _has_binary_percentages(source.data):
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
    """Refuse huge sheets first: the library allocates them whole, and aborts if it cannot."""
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


def _has_binary_percentages(workbook: bytes) -> bool:
    """Whether an xls or xlsb workbook has cells formatted as percent, which cannot be rewritten."""
    if not workbook.startswith(b"PK"):
        return bool(re.search(_XLS, workbook, re.DOTALL))
    with zipfile.ZipFile(io.BytesIO(workbook)) as book:
        styles = book.read("xl/styles.bin") if "xl/styles.bin" in book.namelist() else b""
    return bool(re.search(_XLSB, styles, re.DOTALL))


def _with_percentages_as_shown(workbook: bytes) -> bytes:
    """Return an xlsx or ods file whose percent cells hold the number that they show.

    A cell that shows 11.77% holds 0.1177, and python-calamine does not report formats.
    """
    with (
        zipfile.ZipFile(io.BytesIO(workbook)) as book,
        zipfile.ZipFile(copy := io.BytesIO(), "w") as shown,
    ):
        styles = _percent_styles(book.read(_STYLES)) if _STYLES in book.namelist() else []
        if not styles and "content.xml" not in book.namelist():
            return workbook
        start = _EXCEL % b"|".join(styles) if styles else _OPEN_DOCUMENT
        cell = re.compile(rb"(%s)([-+.\deE]+)" % start)
        for name in book.namelist():
            shown.writestr(
                name, cell.sub(lambda it: b"%s%.15g" % (it[1], 100 * float(it[2])), book.read(name))
            )
    return copy.getvalue()


def _percent_styles(xml: bytes) -> list[bytes]:
    styles = ElementTree.fromstring(xml)
    own = {it.get("numFmtId"): it.get("formatCode", "") for it in styles.iterfind("{*}numFmts/*")}
    codes = {"9": "0%", "10": "0.00%", **own}
    formats = (codes.get(it.get("numFmtId"), "") for it in styles.iterfind("{*}cellXfs/*"))
    return [b"%d" % at for at, code in enumerate(formats) if "%" in _LITERAL.sub("", code)]
