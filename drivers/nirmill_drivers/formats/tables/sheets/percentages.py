"""A cell that shows 11.77% holds 0.1177, and the library that reads cells knows no formats."""

import io
import re
import zipfile
from xml.etree import ElementTree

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


def hides_percentages(workbook: bytes) -> bool:
    """Whether a workbook in one of Excel's binary formats has such cells."""
    if not workbook.startswith(b"PK"):
        return bool(re.search(_XLS, workbook, re.DOTALL))
    with zipfile.ZipFile(io.BytesIO(workbook)) as book:
        styles = book.read("xl/styles.bin") if "xl/styles.bin" in book.namelist() else b""
    return bool(re.search(_XLSB, styles, re.DOTALL))


def as_shown(workbook: bytes) -> bytes:
    """Return an xlsx or ods file in which those cells hold the number that they show."""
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
