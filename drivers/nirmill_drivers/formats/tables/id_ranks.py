"""How surely one column holds sample ids, by its header and its cells together."""

import re
from collections.abc import Sequence
from enum import IntEnum

from nirmill_drivers.cells import is_missing, is_number
from nirmill_drivers.formats.meaning.labels import key


class Rank(IntEnum):
    """How surely a column holds sample ids; the lowest is the surest."""

    OUR_HEADER = 0
    SAMPLE_ID = 1
    SAMPLE = 2
    ID = 3
    LOT = 4
    SAMPLE_COUNTER = 5
    NAME = 6
    CODES = 7
    ID_COUNTER = 8
    # Such as "wheat" under "Sample".
    WORDS = 9
    ROW_NUMBERS = 10


_SAMPLE = r"(samples?|probe|proben|echantillon|muestra|amostra|campione|specimen)"
_LOT = r"(lot|lote|lotto|los|partie|charge|ticket|truck|bag|lims)"
_NUMBER = r"(id|no|n|nr|num|number|nummer|numero|code|codigo|ref|identifier)"
_NAME = r"(name|nom|nombre|nome)"
_HEADERS = {
    Rank.SAMPLE_ID: f"{_SAMPLE}{_NUMBER}|{_NUMBER}(de|da|d)?{_SAMPLE}|样品编号",
    Rank.SAMPLE: f"{_SAMPLE}{_NAME}?|{_NAME}(de|da|d)?{_SAMPLE}|样品(名称)?",
    Rank.ID: f"id|barcode|lab{_NUMBER}",
    Rank.LOT: f"{_LOT}n?{_NUMBER}?|{_NUMBER}(de)?{_LOT}",
    Rank.NAME: "name|file|filename|spectrum(id|name)?",
}
_ROW_NUMBER = re.compile(r"|unnamed\d*|index|idx|row(no|number|id|names?)?|no?|nr|x|seq|line|pos")
ID_ENDING = re.compile(r"(^|[\W_])(id|name|no|nr|number|code)\W*$|[a-z](?-i:ID|Id|No)$", re.I)
_IDS_IF_UNIQUE = re.compile(r"batch|plot|entry|accession|load|delivery|order")
# What many samples share, and what tells scans apart without naming a sample.
_NOT_IDS = re.compile(
    r"variet|cultivar|sorte|genotyp|produ[ck]t|produit|commodity|crop|cereal|species|material"
    r"|date|datum|fecha|time|zeit|year|jahr|season|harvest|operator|user|analyst|supplier|customer"
    r"|instrument|device|spectrometer|serial|site|country|origin|location|method|recipe|comment"
    r"|remark|status|quantity|simulated|repeat|replica|^(class|group|label|type|mode|notes?|rep)$"
)
PRODUCT = re.compile(
    r"(wheat|durum|barley|rye|oats?|rice|paddy|maize|corn|sorghum|soya?|flour|semolina|bran|feed"
    r"|weizen|gerste|roggen|mehl|bl[eé]|orge|farine|trigo|arroz|harina)( \D+)?",
    re.IGNORECASE,
)
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\1\d{2,4}\b|\d\d?:\d\d")


def id_rank(name: str) -> Rank | None:
    """Return what a header alone says."""
    if name == "sample":
        return Rank.OUR_HEADER
    reduced = key(name)
    return next((rank for rank, names in _HEADERS.items() if re.fullmatch(names, reduced)), None)


def column_ranks(names: Sequence[str], columns: Sequence[Sequence[str]]) -> dict[int, Rank]:
    ranks: dict[int, Rank] = {}
    is_first = True
    for at, (name, cells) in enumerate(zip(names, columns, strict=True)):
        if filled := [cell for cell in cells if cell]:
            rank = _rank(name, filled, is_first)
            is_first = is_first and rank is Rank.ROW_NUMBERS
            if rank is not None:
                ranks[at] = rank
    return ranks


def _rank(name: str, cells: Sequence[str], is_first: bool) -> Rank | None:
    is_unique, are_words = len(set(cells)) == len(cells), has_no_digits(cells)
    if (rank := id_rank(name)) is not None:
        return _named_rank(rank, cells)
    if _ROW_NUMBER.fullmatch(key(name)) and are_whole_numbers(cells):
        # A table that was shuffled or filtered keeps its old row numbers.
        return Rank.ROW_NUMBERS if is_first or _is_counter(cells) else None
    if _NOT_IDS.search(key(name)) or _DATE_OR_TIME.match(cells[0]):
        return None
    if not name and is_first:
        return Rank.CODES if is_unique or not are_words else Rank.WORDS
    if ID_ENDING.search(name) or (is_unique and _IDS_IF_UNIQUE.fullmatch(key(name))):
        return Rank.ID_COUNTER if _is_counter(cells) else Rank.CODES
    if is_unique and _are_serial_numbers(cells):
        return Rank.CODES
    are_codes = not any(is_missing(c) or (is_number(c) and not re.match(r"0\d", c)) for c in cells)
    if is_first:
        return Rank.CODES if are_codes and (is_unique or not are_words) else None
    is_code = re.compile(r"\w[^\s<>%]*\d\S*").fullmatch
    return Rank.CODES if are_codes and is_unique and all(map(is_code, cells)) else None


def _named_rank(rank: Rank, cells: Sequence[str]) -> Rank:
    """Lower the rank that a header gives, if the cells only count rows or name products."""
    if rank is Rank.OUR_HEADER:
        return rank
    if _is_counter(cells):
        return Rank.ID_COUNTER if rank is Rank.ID else max(rank, Rank.SAMPLE_COUNTER)
    is_shared = len(set(cells)) < len(cells) or all(map(PRODUCT.fullmatch, cells))
    return Rank.WORDS if is_shared and has_no_digits(cells) and rank is not Rank.SAMPLE_ID else rank


def has_no_digits(cells: Sequence[str]) -> bool:
    return not any(re.search(r"\d", cell) for cell in cells)


def are_whole_numbers(cells: Sequence[str]) -> bool:
    return all(re.fullmatch(r"0|[1-9]\d{0,8}", cell) for cell in cells)


def _are_serial_numbers(cells: Sequence[str]) -> bool:
    """Whether numbers are too long for lab values, or of four digits and only rising."""
    lengths = set(map(len, cells))
    if len(cells) < 3 or len(lengths) > 1 or not all(map(str.isdecimal, cells)):
        return False
    return min(lengths) > 4 or (lengths == {4} and len(cells) >= 8 and list(cells) == sorted(cells))


def _is_counter(cells: Sequence[str]) -> bool:
    return any(list(cells) == list(map(str, range(at, at + len(cells)))) for at in (0, 1))
