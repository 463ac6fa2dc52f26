"""Chooses the column of sample ids among those that could be it, or asks."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nirmill_drivers.audience import option
from nirmill_drivers.cells import is_missing, is_number
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.meaning.labels import key
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.id_ranks import (
    ID_ENDING,
    PRODUCT,
    Rank,
    are_whole_numbers,
    column_ranks,
    has_no_digits,
    id_rank,
)

#: The value of the ``id_column`` option for a table that has no ids.
NO_IDS = "none"


_ROWS_TO_JUDGE = 5000
# Readings that differ between the repeat scans of one sample.
_OF_THE_SCAN = re.compile(r"temp|humiditypct|^rh|integration|exposure|gain|lamp|time|nir$")


class _Candidate(NamedTuple):
    rank: Rank
    column: int
    distinct: int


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
    ranks = column_ranks(names, columns)
    candidates = sorted(_Candidate(rank, at, len(set(columns[at]))) for at, rank in ranks.items())
    if not candidates:
        return None
    best, *others = candidates
    ids = columns[best.column]
    are_words = has_no_digits(ids)
    are_products = are_words or all(PRODUCT.fullmatch(cell.partition(" ")[0]) for cell in ids)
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
    is_unnamed = best.rank is Rank.CODES and name and not ID_ENDING.search(name)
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
        if re.fullmatch(r"|unnamed\d*", key(name)) and are_whole_numbers(columns[column])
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


def _varies(cells: Sequence[str]) -> bool:
    """Whether a column holds measured numbers that can tell samples apart."""
    known = {cell for cell in cells if not is_missing(cell)}
    return len(known) > 1 and all(map(is_number, known)) and not all(map(str.isdigit, known))


def _is_shared(cells: Sequence[str], ids: Sequence[str]) -> bool:
    """Whether rows with one id agree in this column, as repeats do in their lab values."""
    pairs = {(sample, cell) for sample, cell in zip(ids, cells, strict=True) if cell}
    return len(pairs) == len({sample for sample, _ in pairs})
