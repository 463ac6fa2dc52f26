"""Maps that make a new instrument's spectra look like the old one's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import diags_array

from nirmill_drivers.arrays import Floats
from nirmill_training.model_file.revision import InputMap

# Of the differences' variance: what is taken to be noise in every direction.
_NOISE_SHARE = 2e-4


class Standardisation(NamedTuple):
    """
    Attributes
    ----------
    aligns : whether gain, wavelength shift and bandwidth are fitted
    keep : if not None, the ways in which the instruments' difference varies are removed, and
        this share is kept of what is neither such a difference nor a known change of sample
    """

    name: str
    aligns: bool = False
    keep: float | None = None


#: Simplest first. All end by removing the mean difference.
STANDARDISATIONS = (
    Standardisation("offset"),
    Standardisation("piecewise", aligns=True),
    Standardisation("subspace", keep=0.5),
    Standardisation("piecewise and subspace", aligns=True, keep=0.5),
)


@dataclass(frozen=True)
class Population:
    """The calibration spectra as the model file remembers them: a mean, and ways to vary."""

    mean: Floats
    variations: Floats

    @classmethod
    def from_constants(cls, constants: Mapping[str, Floats], scans: Floats) -> Population:
        """The guard holds the shapes; how much the level varies is taken from ``scans``."""
        level, log_length = constants["guard.level_centre"]
        shape = constants["guard.centre"] * np.exp(log_length)
        shapes = constants["guard.loadings"] / constants["guard.weights"] * np.exp(log_length)
        offsets = np.full(len(shape), scans.mean(axis=1).std())
        gains = shape * np.log(scans.std(axis=1)).std()
        return cls(level + shape, np.vstack([shapes, offsets, gains]))


def fit_map(
    kind: Standardisation, resampling: Floats, new: Floats, old: Floats | None, usual: Population
) -> InputMap:
    """Learn from ``new`` scans, and where there are any, the ``old`` scans of the same samples.

    ``resampling`` is the (new channels, old channels) matrix of plain interpolation.
    """
    matrix = resampling
    if kind.aligns and old is not None:
        matrix = resampling @ _alignment(new @ resampling, old)
    banded = new @ matrix
    centred = banded - banded.mean(axis=0)
    keep, into, back = 1.0, np.zeros((banded.shape[1], 1)), np.zeros((1, banded.shape[1]))
    if kind.keep is not None:
        if old is None:
            known = np.linalg.lstsq(usual.variations.T, centred.T)[0].T @ usual.variations
        else:
            known = old - old.mean(axis=0)
        keep, (into, back) = kind.keep, _separation(usual.variations, centred - known, kind.keep)
    target = usual.mean if old is None else old.mean(axis=0)
    middle = banded.mean(axis=0)
    return InputMap(matrix, keep, into, back, target - middle * keep - middle @ into @ back)


def _alignment(new: Floats, old: Floats) -> Floats:
    """Fit piecewise direct standardisation with three taps that change evenly along the axis.

    That leaves six numbers, which twenty samples can fix; free taps would need thousands.
    """
    size = new.shape[1]
    inner, position = np.pad(np.ones(size - 2), 1), np.linspace(-1, 1, size)
    filters = [(0.0, 1.0, 0.0), (1.0, 0.0, -1.0), (1.0, -2.0, 1.0)]
    terms = [
        diags_array(taps, offsets=(-1, 0, 1), shape=(size, size))
        @ diags_array(trend * (inner if taps[0] else 1))
        for taps in filters
        for trend in (np.ones(size), position)
    ]
    # On slopes, where a baseline that differs from scan to scan cannot pass for a gain.
    new, old = new - new.mean(axis=0), old - old.mean(axis=0)
    design = np.column_stack([np.diff(new @ term).ravel() for term in terms])
    weights = np.linalg.lstsq(design, np.diff(old).ravel())[0]
    return np.asarray(np.sum([w * term for w, term in zip(weights, terms, strict=True)]).toarray())


def _separation(variations: Floats, differences: Floats, keep: float) -> tuple[Floats, Floats]:
    """Split a deviation into sample, instrument and noise, each by its known variance."""
    differences = differences / np.sqrt(len(differences))
    basis = np.vstack([variations, differences])
    noise = _NOISE_SHARE * np.sum(differences**2) + 1e-12 * np.sum(variations**2)
    into = np.linalg.solve(basis @ basis.T + noise * np.eye(len(basis)), basis).T
    return into, np.vstack([(1 - keep) * variations, -keep * differences])
