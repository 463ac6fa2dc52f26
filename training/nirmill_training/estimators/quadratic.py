"""A variance that depends on a scan's features."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nirmill_drivers.arrays import Floats


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The matrix ``diag(diagonal) + columns @ diag(weights) @ columns.T``, never formed.

    It is the covariance of the coefficients of a linear error. A negative weight takes away what
    has been learnt in that direction.

    Attributes
    ----------
    diagonal : (features,)
    columns, weights : (features, rank) and (rank,)
    """

    diagonal: Floats
    columns: Floats
    weights: Floats

    @classmethod
    def along(cls, columns: Floats, weight: float = 1.0) -> Quadratic:
        """Return the sum of the squared products with one column, or with several."""
        matrix = columns.reshape(len(columns), -1)
        return cls(np.zeros(len(matrix)), matrix, np.full(matrix.shape[1], weight))

    def __add__(self, other: Quadratic) -> Quadratic:
        return Quadratic(
            self.diagonal + other.diagonal,
            np.hstack([self.columns, other.columns]),
            np.append(self.weights, other.weights),
        )

    def __mul__(self, factor: float) -> Quadratic:
        return Quadratic(self.diagonal * factor, self.columns, self.weights * factor)

    def plus(self, constant: float) -> Quadratic:
        """Add the same to every scan's variance, through the last feature, which is always 1."""
        diagonal = self.diagonal.copy()
        diagonal[-1] += constant
        return Quadratic(diagonal, self.columns, self.weights)

    def padded(self, n_features: int) -> Quadratic:
        """Append features on which it does not depend."""
        columns = np.pad(self.columns, ((0, n_features), (0, 0)))
        return Quadratic(np.pad(self.diagonal, (0, n_features)), columns, self.weights)

    def variances(self, features: Floats) -> Floats:
        """Return one for each row of (scans, features)."""
        return np.asarray(
            features**2 @ self.diagonal + (features @ self.columns) ** 2 @ self.weights
        )

    def times(self, features: Floats) -> Floats:
        """Multiply (scans, features) by the matrix."""
        low_rank = (features @ self.columns * self.weights) @ self.columns.T
        return np.asarray(features * self.diagonal + low_rank)
