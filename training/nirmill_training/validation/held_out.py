"""The table of what a method said of each training scan when it had not seen it."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from nirmill_drivers.arrays import Floats, Split
from nirmill_training.validation.guards import DISTANCES

Columns = dict[str, ArrayLike]


def held_out_table(
    samples: Sequence[str],
    splits: Sequence[Split],
    answers: Mapping[str, ArrayLike],
    distances: Floats,
) -> Columns:
    """Folds count from 1. A scan that none of them tested has 0."""
    folds = np.zeros(len(samples), dtype=int)
    for number, (_, test) in enumerate(splits, 1):
        folds[test] = number
    return {
        "sample": samples,
        "fold": folds,
        **answers,
        **dict(zip(DISTANCES, distances.T, strict=True)),
    }
