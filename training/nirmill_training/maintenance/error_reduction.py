"""Ranks samples by how much their lab values would cut the error of all the others."""

from statistics import mode

import numpy as np

from nirmill_agent.model import Model
from nirmill_agent.model.card import OTHER_HARVESTS
from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.data.dataset import Dataset
from nirmill_training.validation.metrics import group_means

# The error is averaged over this many of the samples at most.
_JUDGED_SAMPLES = 300
# A sample's variance counts as at most this many times the median one's, or one wild scan would be
# chosen for its own sake.
_MOST_OF_MEDIAN = 10.0


def most_informative(
    model: Model, data: Dataset, candidates: Indices, drawn: Indices, n: int
) -> Indices:
    """Pick ``n`` of the ``candidates`` in turn, given that the ``drawn`` ones are analysed anyway.

    All number the samples of ``data``. The covariance of their errors is the one behind the
    model's intervals, so it does not depend on the lab values, and allows for those it has seen.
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
