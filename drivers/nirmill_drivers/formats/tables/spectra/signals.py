"""Leaves out the dark, white and raw signals that instruments save beside their spectra."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from nirmill_drivers.arrays import Floats, Mask, median
from nirmill_drivers.formats.meaning.block import Block, clue, few
from nirmill_drivers.formats.meaning.labels import (
    key,
    names_detector_output,
    names_reference,
    names_signal,
    quantity_named,
)
from nirmill_drivers.formats.source import Source
from nirmill_drivers.spectra import Quantity

# A true dark or white scan is this much higher, lower or flatter than the samples.
_UNLIKE_FACTOR = 5
_MOST_KINDS = 8
_DARK = re.compile(r"dark|black|dunkel|noir|scuro|暗")
_WORDY = re.compile(r"(\d+ ?% ?)?[^\W\d]{2}\D*\d?\D*")


def without_signals(source: Source, block: Block, sections: Sequence[str]) -> Block:
    """Drop the scans that a section's title, a column of kinds or their id marks as signal."""
    if len(set(sections)) > 1:
        block, quantity = _only_spectra(source, block, sections)
        block = replace(block, mention=clue(quantity, "the title of its rows"))
    if name := next(
        (name for name, cells in block.columns.items() if _are_kinds(name, cells)), None
    ):
        block, quantity = _only_spectra(source, block, block.columns[name])
        block = replace(block, mention=clue(quantity, f"its column '{name}'") or block.mention)
    # Signals have wordy names, and passing over the others keeps large tables quick.
    ids = [sample if _WORDY.fullmatch(sample) else "?" for sample in block.samples]
    block, quantity = _only_spectra(source, block, ids)
    return replace(block, label=clue(quantity, "its header"))


def _are_kinds(name: str, cells: Sequence[str]) -> bool:
    """Whether a column says of each scan what it is, as in "Absorbance" or "Dark"."""
    kinds = set(cells) - {""}
    others = (kind for kind in kinds if not (quantity_named(kind) or names_signal(kind)))
    is_few = 0 < len(kinds) <= _MOST_KINDS and name != "quantity"
    return is_few and list(map(key, others)) in ([], ["sample"] * (len(kinds) > 1))


def _only_spectra(
    source: Source, block: Block, kinds: Sequence[str]
) -> tuple[Block, Quantity | None]:
    """Keep the finished spectra. Also return their quantity, if the ``kinds`` name it."""
    counts = Counter(kinds)
    signals = set(filter(names_signal, counts))
    named = {kind: quantity for kind in counts if (quantity := quantity_named(kind))}
    others = sum(n for kind, n in counts.items() if kind not in signals and kind not in named)
    # Beside a dark or white scan, the sample's own raw signal may have any name.
    if named and others <= any(map(names_reference, signals)) * sum(map(counts.__getitem__, named)):
        quantity = _best_quantity(source, block.samples, list(map(named.get, kinds)))
        keep = np.array([named.get(kind) is quantity for kind in kinds])
    else:
        quantity, keep = None, ~_unlike_samples(source, block.values, kinds, signals)
    if keep.all():
        return block, quantity
    left_out = few(list(compress(kinds, ~keep)))
    return block.take(np.flatnonzero(keep).tolist()).remark(f"left out {left_out}"), quantity


def _best_quantity(
    source: Source, ids: Sequence[str], found: Sequence[Quantity | None]
) -> Quantity:
    """Choose one of several quantities, provided that each holds the same scans."""
    present = [quantity for quantity in Quantity if quantity in found]
    plain = ["" if quantity_named(sample) else sample for sample in ids]
    if len({tuple(sorted(compress(plain, (it is own for it in found)))) for own in present}) > 1:
        raise source.error(
            "scans_of_mixed_quantities",
            "its scans hold different quantities ({quantities}); split the file",
            quantities=few(present),
        )
    return present[0]


def _unlike_samples(
    source: Source, values: Floats, kinds: Sequence[str], signals: set[str]
) -> Mask:
    """Mark the scans that are named like signals and look so: a sample may be called "White"."""
    is_named = np.array([kind in signals for kind in kinds])
    if not signals or len(set(kinds)) == 1:
        return np.zeros_like(is_named)
    known = np.nan_to_num(values, posinf=0, neginf=0)
    dark, white = known[is_named][np.argsort(known[is_named].mean(axis=1))[[0, -1]]]
    # Raw signal lies between the dark scan and the lamp's own curve.
    is_between = (
        np.mean((known[~is_named] > dark) & (known[~is_named] < 1.1 * white)) > 0.95
        if not is_named.all()
        else any(map(names_detector_output, signals))
    )
    is_lamp = np.ptp(white) > white.max() / 5 and white.mean() > _UNLIKE_FACTOR * dark.mean()
    if is_between and (
        is_named.all() or (is_lamp and any(_DARK.search(key(it)) for it in signals))
    ):
        raise source.error(
            "only_raw_signal",
            "it holds only raw signal ({kinds}); export absorbance or reflectance",
            kinds=few(kinds),
        )
    if is_named.all():
        return ~is_named
    ratios = [
        it / median(it[~is_named]) for it in (np.abs(known).mean(axis=1), np.ptp(known, axis=1))
    ]
    return np.asarray(is_named & (np.abs(np.log(ratios)) > np.log(_UNLIKE_FACTOR)).any(axis=0))
