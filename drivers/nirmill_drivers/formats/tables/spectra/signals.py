"""Leaves out the dark, white and raw signals that instruments save beside their spectra."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nirmill_drivers.arrays import Floats, Mask, median
from nirmill_drivers.formats.meaning.block import Block, Clue, few, some_scans
from nirmill_drivers.formats.meaning.labels import (
    key,
    names_detector_output,
    names_reference,
    names_signal,
    quantity_named,
)
from nirmill_drivers.formats.source import Source
from nirmill_drivers.spectra import Quantity

# A sample may be called "White". A white scan is this much higher, lower or flatter than samples.
_UNLIKE_FACTOR = 5
_MOST_KINDS = 8
_DARK = re.compile(r"dark|black|dunkel|noir|scuro|暗")
_WORDY = re.compile(r"(\d+ ?% ?)?[^\W\d]{2}\D*\d?\D*")


def kinds_column(block: Block) -> str | None:
    """Return the column that says of each scan what it is, as in "Absorbance" or "Dark"."""
    for name, cells in block.columns.items():
        kinds = set(cells) - {""}
        if 0 < len(kinds) <= _MOST_KINDS and name != "quantity":
            telling = {kind for kind in kinds if quantity_named(kind) or names_signal(kind)}
            if telling and all(key(kind) == "sample" for kind in kinds - telling):
                return name
    return None


def only_spectra(
    source: Source, block: Block, kinds: Sequence[str]
) -> tuple[Block, Quantity | None]:
    """Keep the finished spectra; ``kinds`` is the text that heads or describes each scan.

    Also returns the quantity, if every kept scan's text names it.
    """
    distinct = set(kinds)
    signals = {kind for kind in distinct if names_signal(kind)}
    named = {kind: quantity_named(kind) for kind in distinct - signals}
    if any(map(names_reference, signals)):
        # Beside a dark or white scan, the sample's own raw signal may have any name.
        counts = Counter(bool(named[kind]) for kind in kinds if kind in named)
        is_raw = counts[False] <= counts[True]
        named = {
            kind: quantity
            for kind, quantity in named.items()
            if quantity or not (is_raw or key(kind) in ("sample", "target", "probe"))
        }
    quantity = None
    if named and all(named.values()):
        quantity = _best_quantity(source, block, [named.get(kind) for kind in kinds])
        keep = [row for row, kind in enumerate(kinds) if named.get(kind) is quantity]
    else:
        is_signal = np.array([kind in signals for kind in kinds])
        # A blank and a reference material are finished spectra.
        has_dark = any(_DARK.search(key(kind)) for kind in signals)
        is_only_raw = distinct != signals or any(map(names_detector_output, distinct))
        if (not named and len(distinct) > 1 and is_only_raw) or (
            has_dark and _is_undivided(block, is_signal)
        ):
            raise source.error(
                f"it holds only raw signal ({few(kinds)}); export absorbance or reflectance"
            )
        keep = _like_samples(block.values, is_signal)
    if len(keep) < len(kinds):
        kept = set(keep)
        others = few([kind for row, kind in enumerate(kinds) if row not in kept])
        block = block.take(keep).remark(f"left out {others}")
    return block, quantity


def without_signal_rows(source: Source, block: Block, sections: Sequence[str]) -> Block:
    """Judge the rows by the titles above them, by a column of kinds, and by their ids."""
    if sections:
        block, quantity = only_spectra(source, block, sections)
        if quantity:
            block = replace(block, mention=Clue(quantity, "the title of its rows"))
    if name := kinds_column(block):
        block, quantity = only_spectra(source, block, block.columns[name])
        if quantity:
            block = replace(block, mention=Clue(quantity, f"its column '{name}'"))
    # Signals have wordy names, and passing over the others keeps large tables quick.
    ids = [sample if _WORDY.fullmatch(sample) else "?" for sample in block.samples]
    block, quantity = only_spectra(source, block, ids)
    return replace(block, mention=Clue(quantity, "the names of its rows")) if quantity else block


def _best_quantity(source: Source, block: Block, found: Sequence[Quantity | None]) -> Quantity:
    """Several quantities can only be copies of the same scans, of which one is enough."""
    counts = Counter(quantity for quantity in found if quantity)
    ids = {
        frozenset(
            sample
            for sample, own in zip(block.samples, found, strict=True)
            if own is quantity and not quantity_named(sample)
        )
        for quantity in counts
    }
    if len(set(counts.values())) > 1 or len(ids) > 1:
        raise source.error(
            f"its scans hold different quantities ({few([*counts])}); split the file"
        )
    return next(quantity for quantity in Quantity if quantity in counts)


def _is_undivided(block: Block, is_signal: Mask) -> bool:
    """Whether the scans lie between a dark scan and the lamp's own curve, as raw signal does."""
    if is_signal.sum() < 2 or is_signal.all():
        return False
    signals, scans = np.nan_to_num(block.values[is_signal]), some_scans(block.values[~is_signal])
    with np.errstate(all="ignore"):
        dark, white = signals[np.argsort(signals.mean(axis=1))[[0, -1]]]
        shares = (scans - dark) / (white - dark)
        is_lamp = np.ptp(white) > white.max() / 5 and white.mean() > _UNLIKE_FACTOR * dark.mean()
    return bool(is_lamp and np.mean((shares > 0.01) & (shares < 1.1)) > 0.95)


def _like_samples(values: Floats, suspect: Mask) -> list[int]:
    if suspect.all() or not suspect.any():
        return list(range(len(values)))
    is_unlike = np.zeros(len(values), dtype=bool)
    known = np.nan_to_num(values, posinf=0, neginf=0)
    with np.errstate(all="ignore"):
        for size in (np.abs(known).mean(axis=1), np.ptp(known, axis=1)):
            ratio = size / median(size[~suspect])
            is_unlike |= (ratio > _UNLIKE_FACTOR) | (ratio < 1 / _UNLIKE_FACTOR)
    return [row for row in range(len(values)) if not (suspect[row] and is_unlike[row])]
