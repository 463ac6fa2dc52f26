"""Ridge regression with unit penalty, and its exact leave-group-out errors."""

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from nirmill_drivers.arrays import Floats, Indices

_CHUNK_ROWS = 500


def ridge(features: Floats, values: Floats, groups: Indices | None) -> tuple[Floats, Floats]:
    """Return the coefficients, and each row's residual had its group been left out.

    It factorises whichever of rows and features are fewer, so the cost is linear in the other.
    Without ``groups`` the residuals are NaN, which halves that cost. ``features`` may be
    overwritten.
    """
    n, width = features.shape
    wide = n <= width
    gram = features @ features.T if wide else features.T @ features
    # Rounding in a huge Gram matrix must not outweigh the penalty.
    gram.flat[:: len(gram) + 1] += 1 + 1e-14 * np.trace(gram)
    factor = cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)
    if groups is None:
        solved = cho_solve((factor, True), values if wide else values @ features)
        return solved @ features if wide else solved, np.full(n, np.nan)
    # The residual maker is root @ root.T if wide, and the identity minus that otherwise.
    root = solve_triangular(
        factor, np.eye(n) if wide else features.T, lower=True, overwrite_b=True
    ).T
    projected = values @ root
    if wide:
        residuals = root @ projected
        coefficients = residuals @ features
    else:
        residuals = values - root @ projected
        coefficients = solve_triangular(factor.T, projected)

    left_out = np.empty(n)
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    for size in np.unique(sizes):
        alike = order[starts[sizes == size, None] + np.arange(size)]
        for rows in np.array_split(alike, min(len(alike), alike.size // _CHUNK_ROWS + 1)):
            picked = root[rows]
            maker = picked @ picked.swapaxes(1, 2)
            maker = maker if wide else np.eye(size) - maker
            left_out[rows] = np.linalg.solve(maker, residuals[rows][..., None])[..., 0]
    return coefficients, left_out
