"""Picks the samples most worth the price of a lab analysis.

A model that knows its own errors gets those that cut them most. Any other gets novel samples that
are unlike each other.
"""

from statistics import mode
from typing import NamedTuple

import numpy as np

from nirmill_agent.model import Model
from nirmill_agent.model.card import OTHER_HARVESTS
from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.data.dataset import Dataset
from nirmill_training.estimators.spanning import farthest_first, medoids, principal_axes
from nirmill_training.maintenance.evidence import is_odd, is_spike
from nirmill_training.validation.metrics import group_means
from nirmill_training.validation.shapes import shapes

_NOVEL_COMPONENTS = 6
# The error is averaged over this many of the samples at most.
_JUDGED_SAMPLES = 300
# A sample's variance counts as at most this many times the median one's, or one wild scan would be
# chosen for its own sake.
_MOST_OF_MEDIAN = 10.0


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
    outputs = data.run(model, "scores", "distances")
    scores, distances = (group_means(output, data.repeats) for output in outputs)
    # Drawn first and from all: a draw from what the picks left over would look too ordinary.
    shuffled = np.random.default_rng(seed).permutation(len(scores))
    drawn, rest = np.sort(shuffled[:n_random]), np.sort(shuffled[n_random:])
    measured = dict(zip(model.card["guards"], distances.T, strict=True))
    # A sample with a spike needs another scan, not an analysis.
    rest = rest[~((measured["peak"] > model.card["guards"]["peak"]) & is_spike(distances))[rest]]
    if not len(rest):
        chosen = rest
    elif "harvest_slots" in model.card:
        chosen = _most_informative(model, data, rest, drawn, n_chosen)
    else:
        spectra = group_means(shapes(data.absorbance), data.repeats)[rest]
        unexplained = _unexplained(spectra, scores[rest], measured["residual"][rest])
        points = np.hstack([scores[rest] / np.sqrt(scores.shape[1]), unexplained])
        gaps = measured["nh"][rest] + np.vecdot(unexplained, unexplained)
        chosen = rest[farthest_first(points, gaps, n_chosen)]
    return _picks(data, distances, calibration=chosen, monitoring=drawn)


def pick_to_share(model: Model, data: Dataset, count: int) -> dict[int, Pick]:
    """Return, by their first rows, samples that between them stand for all.

    Extreme ones would span more, but give a worse mean difference between two instruments.
    """
    outputs = data.run(model, "scores", "distances", *model.kind.stage_inputs)
    scores, distances, *answers = (group_means(output, data.repeats) for output in outputs)
    answers = [(it - it.mean(axis=0)) / (it.std(axis=0) + 1e-300) for it in answers]
    points = np.hstack([it / np.sqrt(it.shape[1]) for it in (scores, *answers)])
    kept = np.flatnonzero(~is_odd(distances, np.array(list(model.card["guards"].values()))))
    return _picks(data, distances, transfer=kept[medoids(points[kept], count)])


def _picks(data: Dataset, distances: Floats, **by_purpose: Indices) -> dict[int, Pick]:
    first_rows = np.unique(data.repeats, return_index=True)[1].tolist()
    return {
        first_rows[at]: Pick(data.samples[first_rows[at]], purpose, *distances[at, :3].tolist())
        for purpose, samples in by_purpose.items()
        for at in samples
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


def _most_informative(
    model: Model, data: Dataset, candidates: Indices, drawn: Indices, n: int
) -> Indices:
    """Pick ``n`` of the ``candidates`` in turn, given that the ``drawn`` ones are analysed anyway.

    Both hold positions among the samples of ``data``. Each pick most cuts the error variance of the
    others. That is the variance behind the model's intervals, so it needs no new lab values.
    """
    terms, weights = _error_terms(model, data)
    judged = candidates[:: len(candidates) // (_JUDGED_SAMPLES + 1) + 1]
    variances = terms**2 @ weights
    most = _MOST_OF_MEDIAN * np.median(1 + variances[judged])
    importance = np.sqrt(np.minimum(1, most / (1 + variances[judged])))
    with_judged = terms @ (terms[judged] * weights).T * importance
    is_free = np.isin(np.arange(len(terms)), candidates)
    n_picks = min(n, len(candidates))
    learnt = np.empty((len(drawn) + n_picks, len(terms)))
    chosen = drawn.tolist()
    for step in range(len(learnt)):
        if step == len(chosen):
            gains = np.vecdot(with_judged, with_judged) / (1 + variances)
            chosen.append(int(np.where(is_free, gains, -1).argmax()))
        row = chosen[step]
        is_free[row] = False
        covariances = terms @ (terms[row] * weights) - learnt[:step, row] @ learnt[:step]
        learnt[step] = covariances / np.sqrt(1 + variances[row])
        variances = np.maximum(variances - learnt[step] ** 2, 0)
        with_judged -= np.outer(learnt[step], learnt[step, judged] * importance)
    return np.array(chosen[len(drawn) :], dtype=np.intp)


def _error_terms(model: Model, data: Dataset) -> tuple[Floats, Floats]:
    """Return terms whose weighted products are the samples' covariances, in units of the noise."""
    cover = model.cover(mode(data.whens))
    harvest = OTHER_HARVESTS if cover.ended else cover.harvest
    terms = np.hstack(model.run(data.absorbance, ("features", "projections"), None, data.serials))
    (weights,) = model.run(data.absorbance[:1], ["term_weights"], [harvest])
    errors = [target["error_model"] for target in model.card["targets"].values()]
    noise = np.array([(each["reach"] * each["noise"]) ** 2 for each in errors])
    return group_means(terms, data.repeats), np.mean(weights / noise[:, None], axis=0)
