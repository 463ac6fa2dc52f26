"""What held-out predictions say an identity model's limits should be."""

from dataclasses import replace

import numpy as np
from scipy import special

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.model_file.identity_stage import IdentityStage
from nirmill_training.tasks.identity.classes import class_sizes
from nirmill_training.validation.folds import n_groups
from nirmill_training.validation.guard_limits import limits_from, tail_spreads
from nirmill_training.validation.intervals import LEVEL, exceedance_limit, samples_needed

# The distance from a class decides what is unknown, so the guards only catch gross faults.
_GUARD_WIDENING = 3.0
# A class's own distances count as much as all classes' do once it has this many samples.
_SAMPLES_FOR_OWN_MIDDLE = 1
_SAMPLES_FOR_OWN_SPREAD = 20
# However accurate a model is on average, a class this likely is never ruled out.
_ALWAYS_A_CANDIDATE = 1 / 3


def fit_stage(
    held_out: Floats, guard_distances: Floats, classes: Indices, groups: Indices
) -> IdentityStage:
    """Set the limits from held-out (rows, classes + 1) predictions and guard distances."""
    members = [classes == number for number in range(held_out.shape[1] - 1)]
    # A small class may lie far from the centre of all, and is no outlier for that.
    typical = np.max([np.median(guard_distances[rows], axis=0) for rows in members], axis=0)
    stage = IdentityStage(
        _GUARD_WIDENING * np.maximum(limits_from(guard_distances), 2 * typical),
        np.ones(1),
        class_limits(held_out[:, -1], classes, groups),
    )
    is_ok = stage.apply(held_out, guard_distances)["flags"][:, 0] == 0
    # Outliers have no candidates, so they use up part of the share that may be missed.
    may_miss = max(is_ok.mean() - LEVEL, (1 - LEVEL) / 2)
    least = _least_probability(held_out[is_ok, :-1], classes[is_ok], groups[is_ok], may_miss)
    return replace(stage, least_probability=np.array([least]))


def class_limits(distances: Floats, classes: Indices, groups: Indices) -> Floats:
    """Extend the bulk of each class's distances to a limit. Small classes lean on the others."""
    logs, numbers = np.log(distances), range(classes.max() + 1)
    sizes = class_sizes(classes, groups)
    middles, uppers = np.transpose([np.quantile(logs[classes == n], [0.5, 0.9]) for n in numbers])

    def pooled(own: Floats, overall: float, n_alike: int) -> Floats:
        return np.asarray((sizes * own + n_alike * overall) / (sizes + n_alike))

    usual_rise = float(np.quantile(logs - middles[classes], 0.9))
    spreads = pooled(uppers - middles, usual_rise, _SAMPLES_FOR_OWN_SPREAD) / special.ndtri(0.9)
    middles = np.maximum(middles, pooled(middles, np.median(middles), _SAMPLES_FOR_OWN_MIDDLE))
    n_spreads = tail_spreads(sizes.sum()) * np.sqrt(1 + 1 / sizes)
    return np.asarray(np.exp(middles + n_spreads * np.maximum(spreads, 0.1)))


def _least_probability(
    probabilities: Floats, classes: Indices, groups: Indices, may_miss: float
) -> float:
    """Split conformal prediction: Sadinle, Lei and Wasserman, JASA 114:223."""
    own = probabilities[np.arange(len(classes)), classes]
    surprise = np.where(probabilities.argmax(axis=1) == classes, 1, 1 / own)
    least = 1 / exceedance_limit(surprise, groups, may_miss)
    has_enough = n_groups(groups) >= samples_needed(may_miss)
    return min(least, _ALWAYS_A_CANDIDATE if has_enough else 1 - LEVEL)
