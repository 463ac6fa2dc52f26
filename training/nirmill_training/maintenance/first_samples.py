"""Before there is a model: which samples to send to the lab, and whether more would help."""

import numpy as np
import scipy

from nirmill_drivers.arrays import Floats, Indices, Mask
from nirmill_training.estimators.spanning import farthest_first, kennard_stone, principal_axes
from nirmill_training.validation.shapes import shapes

_COMPONENTS = 10
_WINDOW = 11
_FOLDS, _ROUNDS = 5, 10
_PENALTIES = np.logspace(-7, 0, 15)[:, None]
# The trend is plain long before this, and the time grows with the cube.
_MOST_SAMPLES = 400


def spanning(absorbance: Floats, is_analysed: Mask, count: int) -> Indices:
    """Pick the samples, one in each row, that are least like each other and the analysed ones."""
    slopes, rest = _slopes(absorbance), np.flatnonzero(~is_analysed)
    points = slopes @ principal_axes(slopes - slopes.mean(axis=0), _COMPONENTS)[0]
    if not is_analysed.any():
        return kennard_stone(points, count)
    gaps = scipy.spatial.distance.cdist(points[rest], points[is_analysed], "sqeuclidean")
    return rest[farthest_first(points[rest], gaps.min(axis=1), count)]


def error_with_half(absorbance: Floats, values: Floats) -> float:
    """Return the error after learning from half of these samples, over that after all of them.

    Ridge regression on the spectra's slopes stands in for the model. Both errors are on the same
    held-out samples, over ten rounds of five folds. Near 1, the last half has brought nothing.
    """
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(values))[:_MOST_SAMPLES]
    slopes, values = _slopes(absorbance[rows]), values[rows]
    squares = np.zeros(2)
    for _ in range(_ROUNDS):
        order = rng.permutation(len(values))
        for held in np.array_split(order, _FOLDS):
            rest = order[~np.isin(order, held)]
            for index, learnt in enumerate((rest[: len(rest) // 2], rest)):
                errors = _ridge(slopes[learnt], values[learnt], slopes[held]) - values[held]
                squares[index] += errors @ errors
    return float(np.sqrt(squares[0] / max(squares[1], 1e-300)))


def _slopes(absorbance: Floats) -> Floats:
    window = min(_WINDOW, absorbance.shape[1])
    return np.asarray(scipy.signal.savgol_filter(shapes(absorbance), window, min(2, window - 1), 1))


def _ridge(known: Floats, values: Floats, others: Floats) -> Floats:
    """Predict ``others`` with the penalty that has the least leave-one-out error.

    This equals scikit-learn's ``RidgeCV``, which takes two to ten times as long on such tables.
    """
    centre, level, n = known.mean(axis=0), values.mean(), len(values)
    centred = known - centre
    # The constant lets the intercept vary with each sample that is left out.
    kernel = centred @ centred.T
    scale = np.trace(kernel) + 1e-300
    strengths, vectors = np.linalg.eigh(kernel / scale + 1e3 / n)
    inverses = 1 / (np.maximum(strengths, 0) + _PENALTIES)
    weights = (inverses * (vectors.T @ (values - level))) @ vectors.T
    best = weights[np.square(weights / (inverses @ np.square(vectors).T)).sum(axis=1).argmin()]
    return np.asarray(level + ((others - centre) @ centred.T / scale + 1e3 / n) @ best)
