"""What spans a set of scans: its principal axes, and rows that cover it."""

import numpy as np
import scipy

from nirmill_drivers.arrays import Floats, Indices

# Eigenvalues this far below the largest are rounding.
_NEGLIGIBLE = 1e-13

_CHUNK_ROWS = 1000


def principal_axes(centred: Floats, n_components: int) -> tuple[Floats, Floats]:
    """Return up to ``n_components`` axes as (channels, components), and their variances."""
    wide = len(centred) < centred.shape[1]
    sums, vectors = np.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    sums, vectors = sums[::-1][:n_components], vectors[:, ::-1][:, :n_components]
    real = sums > _NEGLIGIBLE * sums[0]
    real[0] = True
    sums, vectors = np.maximum(sums[real], 1e-200), vectors[:, real]
    axes = centred.T @ vectors / np.sqrt(sums) if wide else vectors
    return axes, sums / max(1, len(centred) - 1)


def with_fixed_signs(axes: Floats) -> Floats:
    """Turn each of (channels, components) so that its largest entry is positive."""
    largest = axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])]
    return np.asarray(axes * np.sign(largest))


def kennard_stone(points: Floats, n: int) -> Indices:
    """Pick the two farthest points, then always the one farthest from all picked so far.

    Kennard and Stone, Technometrics 11:137. Returns ``n`` rows, in the order picked.
    """
    cdist = scipy.spatial.distance.cdist
    farthest = np.concatenate(
        [
            cdist(points[start : start + _CHUNK_ROWS], points, "sqeuclidean").max(axis=1)
            for start in range(0, len(points), _CHUNK_ROWS)
        ]
    )
    gaps = np.full(len(points), np.inf)
    return farthest_first(points, gaps, n, first=int(farthest.argmax()))


def farthest_first(points: Floats, gaps: Floats, n: int, first: int | None = None) -> Indices:
    """Pick up to ``n`` rows, given each one's squared distance to what is already covered."""
    picked: list[int] = []
    for _ in range(min(n, len(points))):
        row = first if first is not None and not picked else int(gaps.argmax())
        picked.append(row)
        gaps = np.minimum(gaps, np.square(points - points[row]).sum(axis=1))
        gaps[row] = -1
    return np.array(picked, dtype=np.intp)


def medoids(points: Floats, n: int) -> Indices:
    """Pick up to ``n`` rows so that every row is near one: each in turn, then each once more."""
    rows = np.arange(len(points))[:: len(points) // _CHUNK_ROWS + 1]
    apart = scipy.spatial.distance.cdist(points[rows], points[rows], "sqeuclidean")
    picked: list[int] = []
    for _ in range(2 * (n := min(n, len(rows)))):
        # In the second round, the oldest pick makes way for the best row given all the others.
        picked = picked[1:] if len(picked) == n else picked
        costs = np.minimum(apart, apart[picked].min(axis=0, initial=np.inf)).sum(axis=1)
        costs[picked] = np.inf
        picked.append(int(costs.argmin()))
    return np.asarray(rows[picked])
