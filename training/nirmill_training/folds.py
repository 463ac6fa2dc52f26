"""Which scans belong together, and folds that never part them."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeAlias

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nirmill_drivers.arrays import Floats, Indices

Split: TypeAlias = tuple[Indices, Indices]

_REPEAT_SUFFIX = re.compile(r"(?<=.)_\d+$")


def link(*keyings: Iterable[Hashable | None]) -> Indices:
    """Number the sets of rows that share a key in any of the keyings. None links nothing."""
    pairs = []
    for keys in keyings:
        first: dict[Hashable, int] = {}
        pairs += [
            (row, row if key is None else first.setdefault(key, row))
            for row, key in enumerate(keys)
        ]
    rows, partners = np.array(pairs).T
    size = rows.max() + 1
    edges = coo_array((np.ones(len(rows)), (rows, partners)), shape=(size, size))
    return np.asarray(connected_components(edges, directed=False)[1], dtype=np.intp)


def find_repeats(samples: Sequence[str], absorbance: Floats, lab: Floats | None = None) -> Indices:
    """Number the physical samples.

    Scans are repeats if they share an id or a spectrum, or if their ids differ only by a
    trailing ``_<digits>`` and their lab values agree. Without lab values that suffix counts only
    where there are more stems than repeats of one, since ``A_1`` to ``A_48`` are 48 samples.
    """
    keyings: list[Iterable[Hashable | None]] = [
        [sample or None for sample in samples],
        [hash(scan.tobytes()) for scan in absorbance],
    ]
    stems = [_REPEAT_SUFFIX.sub("", sample) for sample in samples]
    if lab is None:
        per_stem = Counter(stem for stem, _ in set(zip(stems, samples, strict=True)))
        if len(per_stem) >= max(per_stem.values()):
            keyings.append([stem or None for stem in stems])
    else:
        # A blank agrees with anything, so compare on each set of columns that some row has.
        for known in np.unique(np.isfinite(lab), axis=0):
            keyings.append(
                [
                    (stem, *values) if stem and values.size and np.isfinite(values).all() else None
                    for stem, values in zip(stems, lab[:, known], strict=True)
                ]
            )
    return link(*keyings)


def grouped_folds(groups: Indices, n_folds: int, seed: int) -> list[Split]:
    """Deal the shuffled groups into at most ``n_folds`` folds."""
    names, group_of_row = np.unique(groups, return_inverse=True)
    n_folds = min(n_folds, len(names))
    fold_of_row = (np.random.default_rng(seed).permutation(len(names)) % n_folds)[group_of_row]
    return [
        (np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold))
        for fold in range(n_folds)
    ]


def count(groups: Indices) -> int:
    return len(np.unique(groups))
