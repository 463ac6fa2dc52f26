"""Picks the samples most worth the price of a lab analysis."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nirmill_agent.model import Model
from nirmill_drivers.arrays import Floats
from nirmill_training.data.dataset import Dataset
from nirmill_training.estimators.decomposition import principal_axes
from nirmill_training.estimators.sampling import farthest_first
from nirmill_training.validation.metrics import group_means
from nirmill_training.validation.shapes import shapes

_NOVEL_COMPONENTS = 6


class Pick(NamedTuple):
    sample: str
    purpose: str
    gh: float
    nh: float
    residual: float


def pick_samples(model: Model, data: Dataset, n_novel: int, n_random: int, seed: int) -> list[Pick]:
    """Return novel samples that are unlike each other, then a random draw for monitoring."""
    scores, distances = (
        group_means(output, data.repeats)
        for output in model.run(data.absorbance, ("scores", "distances"))
    )
    measured = dict(zip(model.card["guards"], distances.T, strict=True))
    first_rows = np.unique(data.repeats, return_index=True)[1]
    # Drawn first and from all: a draw from what novelty left over would look too ordinary.
    shuffled = np.random.default_rng(seed).permutation(len(scores))
    drawn, rest = np.sort(shuffled[:n_random]), np.sort(shuffled[n_random:])
    # A channel that alone carries the residual is a spike: scan again, do not analyse.
    is_spike = (measured["peak"] > model.card["guards"]["peak"]) & (
        measured["peak"] > 0.25 * measured["residual"]
    )
    rest = rest[~is_spike[rest]]
    spectra = group_means(shapes(data.absorbance), data.repeats)
    unexplained = np.zeros((len(scores), _NOVEL_COMPONENTS))
    if len(rest):
        found = _unexplained(spectra[rest], scores[rest], measured["residual"][rest])
        unexplained[rest, : found.shape[1]] = found
    points = np.hstack([scores / np.sqrt(scores.shape[1]), unexplained])
    gaps = measured["nh"] + np.vecdot(unexplained, unexplained)
    novel = rest[farthest_first(points[rest], gaps[rest], n_novel)]
    return [
        Pick(data.samples[first_rows[index]], purpose, *distances[index, :3].tolist())
        for purpose, chosen in (("calibration", novel), ("monitoring", drawn))
        for index in chosen
    ]


def _unexplained(spectra: Floats, scores: Floats, residuals: Floats) -> Floats:
    """Place samples by what the model's leading scores miss, at the distance that it measured."""
    design = np.column_stack([np.ones(len(scores)), scores])
    # Fitted on the ordinary samples only, or the fit would explain the novelty away.
    ordinary = residuals <= np.quantile(residuals, 0.7)
    left = spectra - design @ np.linalg.lstsq(design[ordinary], spectra[ordinary])[0]
    directions = left @ principal_axes(left, _NOVEL_COMPONENTS)[0]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
    # A typical residual then counts about as much as a typical gap between neighbours.
    return np.asarray(directions * np.sqrt(0.3 * residuals / np.median(residuals))[:, None])
