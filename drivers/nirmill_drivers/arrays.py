"""Names for the array types used throughout."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
#: The rows to train on and the rows to test on.
Split: TypeAlias = tuple[Indices, Indices]


def median(values: ArrayLike, axis: int = 0) -> Any:
    """Return the median, with NaN ranked highest.

    The readers take many small ones. ``np.median`` needs twice as long, and imports ``numpy.ma``.
    """
    ranked = np.sort(values, axis=axis)
    size = ranked.shape[axis]
    return ranked.take([(size - 1) // 2, size // 2], axis=axis).mean(axis=axis)
