"""Chooses the column of sample ids: by its header, else because it holds codes; or asks."""

import re
from collections.abc import Sequence

from nirmill_drivers.audience import option
from nirmill_drivers.cells import is_missing, is_number
from nirmill_drivers.formats.meaning.labels import key
from nirmill_drivers.formats.source import Source

#: The value of the ``id_column`` option for a table that has no ids.
NO_IDS = "none"

_SAMPLE = r"(samples?|probe|proben|echantillon|muestra|amostra|campione|specimen)"
_LOT = r"(lot|lote|lotto|los|partie|charge|ticket|truck|bag|lims)"
_NUMBER = r"(id|no|n|nr|num|number|nummer|numero|code|codigo|ref|identifier)"
_NAME = r"(name|nom|nombre|nome)"
#: The headers of id columns, the surest first. A column's rank is its place here.
HEADERS = (
    f"{_SAMPLE}{_NUMBER}|{_NUMBER}(de|da|d)?{_SAMPLE}|样品编号",
    f"{_SAMPLE}{_NAME}?|{_NAME}(de|da|d)?{_SAMPLE}|样品(名称)?",
    f"id|barcode|lab{_NUMBER}",
    f"{_LOT}n?{_NUMBER}?|{_NUMBER}(de)?{_LOT}",
    "name|file|filename|spectrum(id|name)?",
)
# The rank of lot headers; of codes under any other header; and of row numbers or product names.
LOTS, _CODES, _LAST_RESORT = 3, len(HEADERS), len(HEADERS) + 1
_NUMBERING = re.compile(
    r"(^|[\W_])(id|name|no|nr|number|code|batch|plot|entry)\W*$|[a-z](?-i:ID|Id|No)$", re.I
)
_ROW_NUMBER = re.compile(r"|unnamed\d*|index|idx|row(no|number|id|names?)?|no?|nr|x|seq|line|pos")
# What many samples share, and what tells scans apart without naming a sample.
_NOT_IDS = re.compile(
    r"variet|variedad|cultivar|sorte|genotyp|produ[ck]t|produit|commodity|crop|cereal|species|material"
    r"|date|datum|fecha|time|zeit|year|jahr|season|harvest|operator|user|analyst|supplier|customer"
    r"|instrument|device|spectrometer|serial|site|country|origin|location|method|recipe|comment"
    r"|remark|status|quantity|simulated|repeat|replica|^(class|group|label|type|mode|notes?|rep)$"
)
_PRODUCT = re.compile(
    r"(wheat|durum|barley|rye|oats?|rice|paddy|maize|corn|sorghum|soya?|flour|semolina|bran|feed"
    r"|weizen|gerste|roggen|mehl|bl[eé]|orge|farine|trigo|arroz|harina)( \D+)?",
    re.IGNORECASE,
)
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\1\d{2,4}\b|\d\d?:\d\d")
# Readings that differ between the repeat scans of one sample.
_OF_THE_SCAN = re.compile(r"temp|humiditypct|^rh|integration|exposure|gain|lamp|time|nir$")
_ROWS_TO_JUDGE = 2000


def header_rank(name: str) -> int | None:
    """Return the place of a header among the `HEADERS`. Our own ``sample`` is as sure as any."""
    found = (rank for rank, names in enumerate(HEADERS) if re.fullmatch(names, key(name)))
    return 0 if name == "sample" else next(found, None)


def choose_ids(
    source: Source,
    names: Sequence[str],
    columns: Sequence[Sequence[str]],
    repeats_agree: bool = True,
) -> int | None:
    """Return the position of the id column, if there is one.

    ``repeats_agree`` says that rows of one sample carry the same lab values, as repeat scans do
    and a lab's duplicate determinations do not.
    """
    if (wanted := source.hints.id_column) is not None:
        return _named(source, wanted, names)
    columns = [cells[:_ROWS_TO_JUDGE] for cells in columns]
    ranks: dict[int, int] = {}
    for at, (name, cells) in enumerate(zip(names, columns, strict=True)):
        is_first = not any(
            any(columns[it]) and not is_row_number(names[it], columns[it]) for it in range(at)
        )
        if any(cells) and (rank := _rank(name, list(filter(None, cells)), is_first)) is not None:
            # In a lab's table, a few words that come again and again name analyses.
            is_analyses = not repeats_agree and rank > 1 and _are_few_words(cells)
            ranks[at] = _LAST_RESORT if is_analyses else rank
    best = min(ranks, key=lambda at: (ranks[at], names[at] != "sample"), default=None)
    if best is None or not (ranks[best] and repeats_agree):
        return best
    is_unique = len(set(columns[best])) == len(columns[best])
    return best if is_unique else _check_repeating_ids(source, names, columns, ranks, best)


def _are_few_words(cells: Sequence[str]) -> bool:
    return 4 * len(set(cells)) <= len(cells) and not re.search(r"\d", "".join(cells))


def _check_repeating_ids(
    source: Source,
    names: Sequence[str],
    columns: Sequence[Sequence[str]],
    ranks: dict[int, int],
    best: int,
) -> int:
    """Return the id column where the ``best`` one repeats, or ask.

    Repeat scans share their lab values. Rows that only share a product or a day do not.
    """
    ids = columns[best]
    measured = [
        cells
        for at, cells in enumerate(columns)
        if at not in ranks and _is_measured(names[at], cells)
    ]
    if any(len(set(zip(ids, cells, strict=True))) == len(set(ids)) for cells in measured):
        return best
    worst = _CODES if measured else LOTS
    finer = [
        at
        for at in sorted(ranks, key=ranks.__getitem__)
        if ranks[at] <= worst and len(set(columns[at])) > len(set(ids))
    ]
    if finer and ranks[best] == _CODES:
        return finer[0]
    is_unsure = ranks[best] == _CODES and names[best] and not _NUMBERING.search(names[best])
    if finer or (measured and is_unsure):
        rival = f", and {names[finer[0]]!r} does less so" if finer else ""
        raise source.error(
            "id_column_unclear",
            "it is unclear which column holds the sample ids: {column!r} repeats, as a product "
            "or a batch would{rival}; name the column with {id_column_option}, or give {no_ids}",
            column=names[best],
            rival=rival,
            id_column_option=option("id_column"),
            no_ids=option("id_column", NO_IDS),
        )
    return best


def is_row_number(name: str, cells: Sequence[str]) -> bool:
    """Whether a column numbers the rows, in any order, as after shuffling or filtering."""
    return bool(_ROW_NUMBER.fullmatch(key(name))) and all(
        re.fullmatch(r"0|[1-9]\d{0,8}", it) for it in cells
    )


def _rank(name: str, cells: Sequence[str], is_first: bool) -> int | None:
    """Return how surely a column holds ids, 0 being the surest; None if it cannot."""
    named, is_unique = header_rank(name), len(set(cells)) == len(cells)
    counts_rows = any(cells == list(map(str, range(at, at + len(cells)))) for at in (0, 1))
    if named is not None:
        # Samples may well be numbered from 1, but a database's "ID" is every row's.
        is_weak = (counts_rows and named > 1) or all(map(_PRODUCT.fullmatch, cells))
        return _LAST_RESORT if is_weak else named
    if _NOT_IDS.search(key(name)) or _DATE_OR_TIME.match(cells[0]):
        return None
    if is_row_number(name, cells):
        return _LAST_RESORT if is_first or counts_rows else None
    if _NUMBERING.search(name):
        return _LAST_RESORT if counts_rows else _CODES
    # Some ids may be whole numbers, but one with decimals makes the column a measurement.
    whole = [it for it in cells if re.fullmatch(r"0|[1-9]\d{0,3}", it)]
    codes = [it for it in cells if it.isdigit() or not (is_number(it) or is_missing(it))]
    are_codes = len(codes) == len(cells) > 2 * len(whole)
    has_digits = all(re.fullmatch(r"(?=.*\d)\w[^\s<>%]*", it) for it in cells)
    is_varied = is_unique or not name or any(re.search(r"\d", it) for it in cells)
    is_telling = (is_first and is_varied) or (is_unique and has_digits)
    return _CODES if are_codes and is_telling else None


def _named(source: Source, wanted: str, names: Sequence[str]) -> int | None:
    alike = (at for at, name in enumerate(names) if key(name) == key(wanted))
    at = names.index(wanted) if wanted in names else next(alike, None)
    if at is None and wanted != NO_IDS:
        known = ", ".join(repr(name[:40]) for name in names[:20]) or "no others"
        raise source.error(
            "no_such_id_column",
            "{id_column_option} names none of its columns; it has {known}",
            id_column_option=option("id_column", wanted),
            known=known,
        )
    return at


def _is_measured(name: str, cells: Sequence[str]) -> bool:
    """Whether a column holds lab values that can tell samples apart."""
    known = {cell for cell in cells if not is_missing(cell)}
    is_numeric = all(map(is_number, known)) and not all(map(str.isdigit, known))
    return len(known) > 1 and is_numeric and not _OF_THE_SCAN.search(key(name))
