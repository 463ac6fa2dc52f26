"""Picks the samples most worth the price of a lab analysis.

A model that knows its own errors gets those that cut them most. Any other gets novel samples that
are unlike each other.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nirmill_agent.model import Model
from nirmill_drivers.arrays import Floats
from nirmill_training.data.dataset import Dataset
from nirmill_training.estimators.decomposition import principal_axes
from nirmill_training.estimators.sampling import farthest_first, medoids
from nirmill_training.maintenance.error_reduction import most_informative
from nirmill_training.maintenance.evidence import is_odd, is_spike
from nirmill_training.validation.metrics import group_means
from nirmill_training.validation.shapes import shapes

_NOVEL_COMPONENTS = 6


class Pick(NamedTuple):
    sample: str
    purpose: str
    gh: float
    nh: float
    residual: float


def pick_samples(
    model: Model, data: Dataset, n_chosen: int, n_random: int, seed: int
) -> dict[int, Pick]:
    """Return, by their first rows, the samples that teach most, then a draw for monitoring."""
    choices = data.covered_by(model), data.serials
    outputs = model.run(data.absorbance, ("scores", "distances"), *choices)
    scores, distances = (group_means(output, data.repeats) for output in outputs)
    first_rows = np.unique(data.repeats, return_index=True)[1]
    # Drawn first and from all: a draw from what the picks left over would look too ordinary.
    shuffled = np.random.default_rng(seed).permutation(len(scores))
    drawn, rest = np.sort(shuffled[:n_random]), np.sort(shuffled[n_random:])
    measured = dict(zip(model.card["guards"], distances.T, strict=True))
    # A sample with a spike needs another scan, not an analysis.
    rest = rest[~((measured["peak"] > model.card["guards"]["peak"]) & is_spike(distances))[rest]]
    if not len(rest):
        chosen = rest
    elif "harvest_slots" in model.card:
        chosen = most_informative(model, data, rest, drawn, n_chosen)
    else:
        spectra = group_means(shapes(data.absorbance), data.repeats)[rest]
        unexplained = _unexplained(spectra, scores[rest], measured["residual"][rest])
        points = np.hstack([scores[rest] / np.sqrt(scores.shape[1]), unexplained])
        gaps = measured["nh"][rest] + np.vecdot(unexplained, unexplained)
        chosen = rest[farthest_first(points, gaps, n_chosen)]
    return {
        first_rows[index]: Pick(
            data.samples[first_rows[index]], purpose, *distances[index, :3].tolist()
        )
        for purpose, picks in (("calibration", chosen), ("monitoring", drawn))
        for index in picks
    }


def pick_to_share(model: Model, data: Dataset, count: int) -> dict[int, Pick]:
    """Return, by their first rows, samples that between them stand for all.

    Extreme ones would span more, but give a worse mean difference between two instruments.
    """
    names = ("scores", "distances", *model.kind.stage_inputs)
    outputs = model.run(data.absorbance, names, data.covered_by(model), data.serials)
    scores, distances, *answers = (group_means(output, data.repeats) for output in outputs)
    answers = [(it - it.mean(axis=0)) / (it.std(axis=0) + 1e-300) for it in answers]
    points = np.hstack([it / np.sqrt(it.shape[1]) for it in (scores, *answers)])
    kept = np.flatnonzero(~is_odd(distances, np.array(list(model.card["guards"].values()))))
    chosen = kept[medoids(points[kept], count)]
    first_rows = np.unique(data.repeats, return_index=True)[1][chosen].tolist()
    return {
        row: Pick(data.samples[row], "transfer", *distances[index, :3].tolist())
        for row, index in zip(first_rows, chosen, strict=True)
    }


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
