"""Gives each scan the key of its physical sample. Nothing else decides what is one sample."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from nirmill_drivers.arrays import Floats, Indices
from nirmill_drivers.audience import note
from nirmill_drivers.formats import Table
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.analytes import Analyte
from nirmill_training.data.samples.duplicates import averaged
from nirmill_training.data.samples.lookalikes import find_lookalikes
from nirmill_training.data.samples.occasions import by_occasion, occasions
from nirmill_training.validation.folds import connected, link, n_groups
from nirmill_training.validation.metrics import group_means
from nirmill_training.validation.shapes import least_spread, shapes, usable
from nirmill_training.wording import listing

# Instruments number their scans as in S1_1, and people as in S1-1, S1 (2), S1 rep2 or S1b.
_NUMBER_SUFFIX = re.compile(r"(?<=.)_\d+$")
_OTHER_SUFFIX = re.compile(
    r"(?<=[^\W_])(?:[-./# ]+\d\d?| ?\(\d\d?\)|[-_ ]?(?:rep|scan)[-_ ]?\d\d?|(?<=\d)[-_ ]?[a-e])$",
    re.IGNORECASE,
)
_MOST_VALUES_PER_STEM = 5
_MOST_SERIES = 4
_MOST_UNPROVEN_REPEATS = 4


def named_samples(scans: Spectra | Table, ids: Sequence[str] | None = None) -> Indices:
    """Number the samples as the table names them: by id, within one lot, harvest, site and time."""
    described = occasions(scans)
    rows = zip(
        ids or scans.samples, scans.columns.get("lot", [""] * len(scans)), described, strict=True
    )
    return by_occasion(
        ((name, lot, it.harvest) if name else None for name, lot, it in rows), described
    )


def one_value_each(named: Indices, target: Analyte, values: Floats) -> Floats:
    """Average the values that differ within a named sample, if they are duplicate determinations.

    Any others stay as they are, and so make samples of their own.
    """
    known = np.isfinite(values)
    distinct = np.unique(np.column_stack([named, values])[known], axis=0)
    keys, starts = np.unique(distinct[:, 0], return_index=True)
    if len(keys) == len(distinct):
        return values
    means = np.full(len(values), np.nan)
    means[keys.astype(int)] = averaged(target, np.split(distinct[:, 1], starts[1:]))
    if reused := int(np.isnan(means[keys.astype(int)]).sum()):
        note(f"{reused} ids count as several samples, since their {target.name} differs.")
    return np.where(known & np.isfinite(means[named]), means[named], values)


def find_repeats(
    scans: Spectra, named: Indices, absorbance: Floats, lab: Floats | None, exact_ids: bool = False
) -> tuple[Indices, Indices]:
    """Number the physical samples, and the groups of rows that may be one.

    Scans are repeats if they share a spectrum; or if their lab values agree and either they are
    ``named`` alike, or their spectra nearly agree, or their ids differ only by a suffix. In a
    numbered series such as ``A_1`` to ``A_48``, values also agree by chance, so there only
    neighbours count as one sample. The groups, which keep folds honest, take no such risk.
    Without lab values, ``exact_ids`` ignores suffixes.
    """
    samples, copies = scans.samples, [hash(scan.tobytes()) for scan in absorbance]
    stems = samples if exact_ids and lab is None else sample_stems(samples, lab)
    stemmed = (named if stems == samples else named_samples(scans, stems)).tolist()
    if lab is None:
        repeats = link(copies, named.tolist(), stemmed)
        return repeats, link(repeats.tolist(), [stem or None for stem in stems])
    bare = [_NUMBER_SUFFIX.sub("", sample) or row for row, sample in enumerate(samples)]
    changes = np.diff(np.nan_to_num(lab), axis=0, prepend=0).any(axis=1)
    is_new_run = changes | np.append(True, np.array(samples[1:]) == np.array(samples[:-1]))
    runs = list(zip(bare, np.cumsum(is_new_run).tolist(), strict=True))
    alike = link(
        copies, *_agreeing(named.tolist(), lab), *_agreeing(stemmed, lab), *_agreeing(runs, lab)
    )
    repeats, groups = _with_lookalikes(alike, absorbance, lab)
    if merged := n_groups(alike) - n_groups(repeats):
        firsts = np.unique(repeats, return_index=True)[1][repeats]
        rows = np.flatnonzero(alike != alike[firsts])[:100].tolist()
        pairs = listing([f"{samples[row]} of {samples[firsts[row]]}" for row in rows], 5)
        note(f"{merged} ids count as repeats, by equal lab values and like spectra: {pairs}")
    return repeats, link(groups.tolist(), named.tolist(), *_agreeing(bare, lab))


def _with_lookalikes(named: Indices, absorbance: Floats, lab: Floats) -> tuple[Indices, Indices]:
    rows = np.flatnonzero(
        np.isfinite(lab).any(axis=1) & usable(absorbance, least_spread(absorbance))
    )
    if not len(rows):
        return named, named
    numbers, firsts = np.unique(named[rows], return_index=True)
    found = find_lookalikes(group_means(shapes(absorbance[rows]), named[rows]), lab[rows[firsts]])
    certain, possible = (connected(numbers[pairs], n_groups(named))[named] for pairs in found)
    return certain, possible


def sample_stems(samples: Sequence[str], lab: Floats | None) -> list[str]:
    """Drop the suffix that numbers a repeat from each id, unless it numbers a series of samples."""
    stems = [_stem(sample) for sample in samples]
    kinds = samples if lab is None else [row.tobytes() for row in np.nan_to_num(lab)]
    per_stem = Counter(stem for stem, _ in set(zip(stems, kinds, strict=True)))

    def most(sample: str) -> int:
        if lab is not None:
            return _MOST_VALUES_PER_STEM
        # A few stems name brands or batches; many name samples.
        if len(per_stem) <= _MOST_SERIES:
            return len(per_stem) if _NUMBER_SUFFIX.search(sample) else 0
        return len(samples) if _NUMBER_SUFFIX.search(sample) else _MOST_UNPROVEN_REPEATS

    return [
        stem if per_stem[stem] <= most(sample) else sample
        for stem, sample in zip(stems, samples, strict=True)
    ]


def _stem(sample: str) -> str:
    return (_NUMBER_SUFFIX if _NUMBER_SUFFIX.search(sample) else _OTHER_SUFFIX).sub("", sample)


def _agreeing(names: Sequence[Hashable], lab: Floats) -> list[list[Hashable | None]]:
    # A blank agrees with anything, so compare on each set of columns that some row has.
    is_blank = np.asarray(np.isnan(lab).all(axis=1))
    return [
        [
            (name, *values) if (np.isfinite(values).all() if values.size else blank) else None
            for name, values, blank in zip(names, lab[:, known], is_blank, strict=True)
        ]
        for known in np.unique(np.isfinite(lab), axis=0)
    ]
