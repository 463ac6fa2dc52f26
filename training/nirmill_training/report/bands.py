"""Which parts of the spectrum a fitted model relies on, whatever its method."""

from typing import Any

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_training.estimators.preprocessing import MSC

_STEP_AU = 1e-6
_CHUNK_CHANNELS = 500


def band_shares(estimator: Any, absorbance: Floats, n_bands: int) -> Floats:
    """Return each band's share in moving the prediction, around the mean spectrum.

    Scatter and each band's own baseline are removed first: their effects are large in every
    band, but cancel between bands.
    """
    mean = absorbance.mean(axis=0)
    size = len(mean)
    nudged = [
        estimator.predict(mean + _STEP_AU * np.eye(min(_CHUNK_CHANNELS, size - start), size, start))
        for start in range(0, size, _CHUNK_CHANNELS)
    ]
    gradient = np.concatenate(nudged) - estimator.predict(mean[None])
    deviations = MSC().fit_transform(absorbance) - mean
    effects = np.array(
        [
            np.std(deviations[:, band] @ (gradient[band] - gradient[band].mean()))
            for band in np.array_split(np.arange(size), n_bands)
        ]
    )
    return np.asarray(effects / (effects.sum() + 1e-300))
