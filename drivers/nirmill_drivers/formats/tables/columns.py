"""The columns beside the spectra: finding the sample id, and spelling numbers one way."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from nirmill_drivers.cells import Ambiguous, DecimalMark, plain_number
from nirmill_drivers.formats.tables.sheets.sheet import Cell, cell_text

_SAMPLE = r"(samples?|probe|proben|echantillon|muestra|amostra|campione)"
_NUMBERED = r"(id|name|nom|no|nr|num|number|nummer|code|ref|identifier)"
# Best first.
_ID_NAMES = [
    re.compile(pattern)
    for pattern in (
        "sample",
        "sampleid",
        f"{_SAMPLE}{_NUMBERED}?|{_NUMBERED}{_SAMPLE}|样品(编号|名称)?",
        "id",
        "barcode|lab(id|no|nr|number|code)",
        "name|file|filename|spectrum(id|name)?",
    )
]
_SUMMARY = re.compile(r"(grand)?totals?|sum|summe|mean|average|mittelwert|moyenne|stdev|stddev")


def key(name: str) -> str:
    """Reduce a column name to its letters and digits: ``Sample ID`` gives ``sampleid``."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name))).casefold()


def id_rank(name: str) -> int | None:
    """How surely a column of this name holds sample ids; 0 is surest, None not at all."""
    reduced = key(name)
    return next((rank for rank, names in enumerate(_ID_NAMES) if names.fullmatch(reduced)), None)


def id_column(names: Sequence[str]) -> int | None:
    ranks = [(id_rank(name), column) for column, name in enumerate(names)]
    return min((rank for rank in ranks if rank[0] is not None), default=(0, None))[1]


def is_summary(label: str) -> bool:
    """Whether a row below the data is a spreadsheet's total or mean, not a sample."""
    return bool(_SUMMARY.fullmatch(key(label)))


def decimal_mark(cells: Iterable[Cell]) -> DecimalMark | None:
    """Return the decimal mark that these cells prove, unless they prove both or neither."""
    proven: set[DecimalMark] = set()
    for cell in cells:
        if isinstance(cell, str) and ("," in cell or "." in cell):
            point, comma = (plain_number(cell.strip(), mark) for mark in (".", ","))
            if bool(point) != bool(comma):
                proven.add("." if point else ",")
    return proven.pop() if len(proven) == 1 else None


def text_columns(
    names: Sequence[str],
    columns: Sequence[Sequence[Cell]],
    separator: str | None,
    mark: DecimalMark | None = None,
) -> dict[str, list[str]]:
    """Return the columns under unique names, with decimal points and no thousands marks.

    ``mark`` is the decimal mark that the rest of the file shows.
    """
    marks = [decimal_mark(set(cells)) for cells in columns]
    shown = {found for found in (mark, *marks) if found}
    mark = shown.pop() if len(shown) == 1 else None
    repeats = Counter(names)
    result = {}
    for number, (name, cells, own) in enumerate(zip(names, columns, marks, strict=True), 1):
        spelt = {cell: _respelt(cell, own or mark, separator) for cell in set(cells)}
        if name or any(spelt.values()):
            # Neither of two columns with one name may pass for the one that was asked for.
            unique = name if name and repeats[name] == 1 else f"{name} (column {number})".strip()
            result[unique] = [spelt[cell] for cell in cells]
    return result


def _respelt(cell: Cell, mark: DecimalMark | None, separator: str | None) -> str:
    text = cell_text(cell)
    if not isinstance(cell, str) or not ("," in text or "." in text):
        return text
    point, comma = plain_number(text, "."), plain_number(text, ",")
    if not (point and comma):
        return point or comma or text
    if mark is not None:
        return point if mark == "." else comma
    # Spreadsheets separate with semicolons where the comma is the decimal mark.
    if separator == ";":
        return comma if "," in text else Ambiguous(text)
    return text
