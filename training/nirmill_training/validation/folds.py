"""Groups of rows, and folds that never part them."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from nirmill_drivers.arrays import Floats, Indices, Mask, Split


def link(*keyings: Iterable[Hashable | None]) -> Indices:
    """Number the sets of rows that share a key in any of the keyings. None links nothing."""
    pairs = []
    for keys in keyings:
        first: dict[Hashable, int] = {}
        pairs += [
            (row, row if key is None else first.setdefault(key, row))
            for row, key in enumerate(keys)
        ]
    return connected(np.array(pairs), max(row for row, _ in pairs) + 1)


def connected(pairs: Indices, n_rows: int) -> Indices:
    """Number the sets of rows that (links, 2) ``pairs`` join, in the order of their first rows.

    Importing SciPy's ``connected_components`` would add a third to the time of ``select``.
    """
    first = np.arange(n_rows)
    while (apart := first[pairs[:, 0]] != first[pairs[:, 1]]).any():
        ends = first[pairs[apart]]
        np.minimum.at(first, ends.max(axis=1), ends.min(axis=1))
        while (first != first[first]).any():
            first = first[first]
    return np.unique(first, return_inverse=True)[1]


def grouped_folds(groups: Indices, n_folds: int, seed: int) -> list[Split]:
    """Deal the shuffled groups into at most ``n_folds`` folds."""
    names, group_of_row = np.unique(groups, return_inverse=True)
    n_folds = min(n_folds, len(names))
    fold_of_row = (np.random.default_rng(seed).permutation(len(names)) % n_folds)[group_of_row]
    return [
        (np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold))
        for fold in range(n_folds)
    ]


def equal_blanks(values: Floats) -> Iterator[tuple[Mask, list[int]]]:
    """Yield each pattern of rows with values, and the columns that have this pattern."""
    patterns, pattern_of = np.unique(np.isfinite(values), axis=1, return_inverse=True)
    for index, known in enumerate(patterns.T):
        yield known, np.flatnonzero(pattern_of == index).tolist()


def n_groups(groups: Indices) -> int:
    return len(np.unique(groups))
