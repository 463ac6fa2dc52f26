"""Principal components, by whichever side of the data is smaller."""

import numpy as np

from nirmill_drivers.arrays import Floats

# Eigenvalues this far below the largest are rounding.
_NEGLIGIBLE = 1e-13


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
