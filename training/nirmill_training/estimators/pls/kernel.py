"""PLS1 for many problems at once, giving every component count in one pass.

PLS1 is the Lanczos process on X'X started from X'y (Phatak and de Hoog, J. Chemometrics 16:361).
In that form a component costs one product with X'X and one orthogonalisation, and nothing is
deflated, so thousands of small problems run as a few large ``matmul`` calls.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nirmill_drivers.arrays import Floats

# A pivot this far below the largest is rounding: the data hold no further component.
_EXHAUSTED = 1e-13
_TINY = 1e-300


@dataclass(frozen=True)
class Components:
    """A fitted batch of problems.

    Attributes
    ----------
    weights : (..., components, channels), orthonormal
    mixing : (..., components, components); row ``a`` combines the weights into the regression
        vector with ``a + 1`` components
    """

    weights: Floats
    mixing: Floats

    @property
    def coefficients(self) -> Floats:
        """Regression vectors, (..., components, channels)."""
        return self.mixing @ self.weights


def fit_components(
    times_gram: Callable[[Floats], Floats], covariance: Floats, n_components: int
) -> Components:
    """Fit centred, unscaled PLS1. Components that the data cannot hold repeat the last that can.

    Parameters
    ----------
    times_gram : maps (..., channels) vectors to their products with each problem's X'X
    covariance : (..., channels), each problem's X'y
    """
    *batch, channels = covariance.shape
    weights = np.empty((*batch, n_components, channels))
    diagonal = np.empty((n_components, *batch))
    lengths = np.empty((n_components, *batch))
    vector = covariance
    for a in range(n_components):
        lengths[a] = np.sqrt(np.vecdot(vector, vector))
        weight = vector * (1 / (lengths[a] + _TINY))[..., None]
        weights[..., a, :] = weight
        vector = times_gram(weight)
        diagonal[a] = np.vecdot(vector, weight)
        if a + 1 == n_components:
            break
        # The three-term recurrence alone loses orthogonality, and is 20% off at ten components.
        known = weights[..., : a + 1, :]
        vector -= diagonal[a][..., None] * weight
        if a:
            vector -= lengths[a][..., None] * weights[..., a - 1, :]
        vector -= ((known @ vector[..., None]).swapaxes(-1, -2) @ known)[..., 0, :]
    return Components(weights, _solve_tridiagonal(diagonal, lengths))


def _solve_tridiagonal(diagonal: Floats, lengths: Floats) -> Floats:
    """Solve every leading block of the projected normal equations, by one LDL' factorisation."""
    n_components, *batch = diagonal.shape
    floor = _EXHAUSTED * diagonal.max(axis=0)
    steps = np.zeros((n_components, n_components, *batch))
    direction = np.zeros((n_components, *batch))
    alive = np.ones(batch, dtype=bool)
    right_side, pivot = lengths[0], diagonal[0]
    for a in range(n_components):
        if a:
            alive &= lengths[a] > floor
            ratio = np.where(alive, lengths[a], 0) / pivot
            pivot = diagonal[a] - ratio * lengths[a]
            right_side = -ratio * right_side
            direction *= -ratio
        direction[a] = 1
        alive &= pivot > floor
        pivot = np.where(alive, pivot, np.inf)
        steps[a] = direction * (right_side / pivot)
    return np.ascontiguousarray(np.moveaxis(steps.cumsum(axis=0), (0, 1), (-2, -1)))
