"""Finds the column that holds the sample ids, from its header and its cells together."""

import re
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from nirmill_drivers.audience import option
from nirmill_drivers.cells import is_missing, is_number
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.meaning.labels import key
from nirmill_drivers.formats.source import Source

#: The value of the ``id_column`` option for a table that has no ids.
NO_IDS = "none"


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
_ID_ENDING = re.compile(r"(^|[\W_])(id|name|no|nr|number|code)\W*$|[a-z](?-i:ID|Id|No)$", re.I)
_IDS_IF_UNIQUE = re.compile(r"batch|plot|entry|accession|load|delivery|order")
# What many samples share, and what tells scans apart without naming a sample.
_NOT_IDS = re.compile(
    r"variet|cultivar|sorte|genotyp|produ[ck]t|produit|commodity|crop|cereal|species|material"
    r"|date|datum|fecha|time|zeit|year|jahr|season|harvest|operator|user|analyst|supplier|customer"
    r"|instrument|device|spectrometer|serial|site|country|origin|location|method|recipe|comment"
    r"|remark|status|quantity|simulated|repeat|replica|^(class|group|label|type|mode|notes?|rep)$"
)
# Readings that differ between the repeat scans of one sample.
_OF_THE_SCAN = re.compile(r"temp|humiditypct|^rh|integration|exposure|gain|lamp|time|nir$")
_PRODUCT = re.compile(
    r"(wheat|durum|barley|rye|oats?|rice|paddy|maize|corn|sorghum|soya?|flour|semolina|bran|feed"
    r"|weizen|gerste|roggen|mehl|bl[eé]|orge|farine|trigo|arroz|harina)( \D+)?",
    re.IGNORECASE,
)
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\1\d{2,4}\b|\d\d?:\d\d")
_ROWS_TO_JUDGE = 5000


class _Candidate(NamedTuple):
    rank: Rank
    column: int
    distinct: int


def id_rank(name: str) -> Rank | None:
    """Return what a header alone says."""
    if name == "sample":
        return Rank.OUR_HEADER
    reduced = key(name)
    return next((rank for rank, names in _HEADERS.items() if re.fullmatch(names, reduced)), None)


def choose_ids(
    source: Source,
    names: Sequence[str],
    columns: Sequence[Sequence[str]],
    *,
    repeats_agree: bool = True,
) -> int | None:
    """Return the position of the id column, if there is one.

    ``repeats_agree`` says that rows of one sample carry the same lab values, as repeat scans do
    and a lab's duplicate determinations do not.

    Raises
    ------
    InputError
        If two columns would group the rows differently and nothing shows which is right.
    """
    if (wanted := source.hints.id_column) is not None:
        return _named(source, wanted, names)
    columns = [cells[:_ROWS_TO_JUDGE] for cells in columns]
    ranks = _ranks(names, columns)
    candidates = sorted(_Candidate(rank, at, len(set(columns[at]))) for at, rank in ranks.items())
    if not candidates:
        return None
    best, *others = candidates
    ids = columns[best.column]
    are_words = _are_words(ids)
    are_products = are_words or all(_PRODUCT.fullmatch(cell.partition(" ")[0]) for cell in ids)
    if best.rank is Rank.OUR_HEADER and are_products and others[:1]:
        best = others[0] if others[0].rank is Rank.SAMPLE_ID else best
    is_sure = best.rank is Rank.SAMPLE_ID or (best.rank is Rank.OUR_HEADER and not are_words)
    if is_sure or best.distinct == len(ids) or not repeats_agree:
        return best.column
    measured = [
        cells
        for at, cells in enumerate(columns)
        if at not in ranks and _varies(cells) and not _OF_THE_SCAN.search(key(names[at]))
    ]
    is_refuted = bool(measured) and not any(_is_shared(cells, ids) for cells in measured)
    # Repeats share an id, but so do all the samples of a product or a day.
    worst_rival = Rank.CODES if is_refuted else Rank.LOT
    finer = [
        other.column
        for other in others
        if other.distinct > best.distinct and (other.rank <= worst_rival or best.rank >= Rank.CODES)
    ]
    name = names[best.column]
    if finer and is_refuted and (are_words or best.rank is Rank.CODES):
        return finer[0]
    is_unnamed = best.rank is Rank.CODES and name and not _ID_ENDING.search(name)
    has_rival = any(ranks[at] is not Rank.ROW_NUMBERS for at in finer)
    if (has_rival and (is_refuted or not measured)) or (is_unnamed and is_refuted):
        raise source.error(
            f"it is unclear which column holds the sample ids: {name!r} repeats, as a product or "
            f"a batch would{f', and {names[finer[0]]!r} does less so' if finer else ''}; name the "
            f"column with {option('id_column')}, or give {option('id_column', NO_IDS)}"
        )
    return best.column


def take_ids(
    source: Source, names: list[str], columns: Sequence[Sequence[str]]
) -> tuple[Sequence[str] | None, str, set[int]]:
    """Return the ids, a remark on them, and the columns that now have no further use."""
    at = choose_ids(source, names, columns)
    unused = {
        column
        for column, name in enumerate(names)
        if re.fullmatch(r"|unnamed\d*", key(name)) and _are_whole_numbers(columns[column])
    }
    if at is None:
        return None, "no id column, so ids from the file's name", set()
    # A lot or a code may also serve to group by.
    if not names[at] or id_rank(names[at]) not in (None, Rank.LOT):
        unused.add(at)
    where = f"column '{names[at]}'" if names[at] else "the column without a header"
    return columns[at], f"ids from {where}", unused


def with_chosen_ids(block: Block, source: Source) -> Block:
    """Let the ``id_column`` option choose among the columns of a maker's format too."""
    wanted = source.hints.id_column
    is_chosen = any("ids from" in text for text in block.remarks)
    if is_chosen or wanted is None or wanted not in block.columns:
        return block
    samples = source.sample_ids(block.columns[wanted])
    return replace(block, samples=samples).remark(f"ids from column '{wanted}'")


def _named(source: Source, wanted: str, names: Sequence[str]) -> int | None:
    if wanted in names:
        return names.index(wanted)
    if key(wanted) in (reduced := list(map(key, names))):
        return reduced.index(key(wanted))
    if wanted == NO_IDS:
        return None
    known = ", ".join(repr(name[:40]) for name in names[:20]) or "no others"
    raise InputError(
        f"{source.path}: {option('id_column', wanted)} names none of its columns; it has {known}"
    )


def _ranks(names: Sequence[str], columns: Sequence[Sequence[str]]) -> dict[int, Rank]:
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
    is_unique, are_words = len(set(cells)) == len(cells), _are_words(cells)
    if (rank := id_rank(name)) is not None:
        return _named_rank(rank, cells)
    if _ROW_NUMBER.fullmatch(key(name)) and _are_whole_numbers(cells):
        # A table that was shuffled or filtered keeps its old row numbers.
        return Rank.ROW_NUMBERS if is_first or _is_counter(cells) else None
    if _NOT_IDS.search(key(name)) or _DATE_OR_TIME.match(cells[0]):
        return None
    if not name and is_first:
        return Rank.CODES if is_unique or not are_words else Rank.WORDS
    if _ID_ENDING.search(name) or (is_unique and _IDS_IF_UNIQUE.fullmatch(key(name))):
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
    is_shared = len(set(cells)) < len(cells) or all(map(_PRODUCT.fullmatch, cells))
    return Rank.WORDS if is_shared and _are_words(cells) and rank is not Rank.SAMPLE_ID else rank


def _are_words(cells: Sequence[str]) -> bool:
    return not any(re.search(r"\d", cell) for cell in cells)


def _are_whole_numbers(cells: Sequence[str]) -> bool:
    return all(re.fullmatch(r"0|[1-9]\d{0,8}", cell) for cell in cells)


def _are_serial_numbers(cells: Sequence[str]) -> bool:
    """Whether numbers are too long for lab values, or of four digits and only rising."""
    lengths = set(map(len, cells))
    if len(cells) < 3 or len(lengths) > 1 or not all(map(str.isdecimal, cells)):
        return False
    return min(lengths) > 4 or (lengths == {4} and len(cells) >= 8 and list(cells) == sorted(cells))


def _is_counter(cells: Sequence[str]) -> bool:
    return any(list(cells) == list(map(str, range(at, at + len(cells)))) for at in (0, 1))


def _varies(cells: Sequence[str]) -> bool:
    """Whether a column holds measured numbers that can tell samples apart."""
    known = {cell for cell in cells if not is_missing(cell)}
    return len(known) > 1 and all(map(is_number, known)) and not all(map(str.isdigit, known))


def _is_shared(cells: Sequence[str], ids: Sequence[str]) -> bool:
    """Whether rows with one id agree in this column, as repeats do in their lab values."""
    pairs = {(sample, cell) for sample, cell in zip(ids, cells, strict=True) if cell}
    return len(pairs) == len({sample for sample, _ in pairs})
