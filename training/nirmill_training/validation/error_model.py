"""The variance of a target's error on a checked harvest and on a new one.

A scan's features are the guard's deviations, the fitted predictions and a final 1. In units of the
noise variance, its error variance on a checked harvest is 1 + leverage. A new harvest adds an error
that is linear in the features and the same for all its scans, which is what lab values then reveal.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.validation.folds import n_groups
from nirmill_training.validation.leverage import Quadratic
from nirmill_training.validation.metrics import group_means


class Shift(NamedTuple):
    """The variances of a harvest's own error, in units of the noise variance.

    Attributes
    ----------
    leverage : times the leverage, for the ways in which the spectra change their meaning
    bias : the same for all scans, as from another lab
    slope : times the squared standard score of the value
    """

    leverage: float
    bias: float
    slope: float


#: From holding out each year of the public wheat, barley, maize and cassava sets in turn.
NEW_HARVEST = Shift(leverage=0.7, bias=1.0, slope=0.15)
#: The prior fits a usual year, and an interval must hold in a hard one. This is the least room at
#: which every year of the public crops holds 90% of its scans.
HARD_YEAR_ROOM = 1.22**2
# That prior counts as this many harvests of the calibration's own.
_PRIOR_HARVESTS = 1.5
# A few quiet years do not show that the next will be quiet.
_LEAST_SCALE = 1.0
# A harvest with this many samples counts half.
_HALF_WEIGHT_SAMPLES = 5
# One harvest counts as at most this many times the median one's variance, or the prior's.
_MOST_OF_MEDIAN = 5.0


@dataclass(frozen=True)
class ErrorModel:
    """
    Attributes
    ----------
    leverage : see `fit_leverages`
    value : the coefficients that give the value's standard score
    noise : the standard deviation of the error at no leverage
    coverage_factor : a 95% half width, in standard deviations
    harvest_scale : the calibration's own new-harvest variance over that of the prior
    """

    leverage: Quadratic
    value: Floats
    noise: float
    coverage_factor: float
    harvest_scale: float = 1.0

    def covariance(self, shift: Shift) -> Quadratic:
        """Return that of the error's coefficients, in units of the noise variance."""
        along_value = Quadratic.along(self.value, shift.slope)
        return (self.leverage * shift.leverage + along_value).plus(shift.bias)

    def checked(self) -> Quadratic:
        """Return the squared half width on a checked harvest."""
        return self.leverage.plus(1) * (self.coverage_factor * self.noise) ** 2

    def new_harvest(self) -> Quadratic:
        """Return the squared half width on a harvest that has not been checked."""
        shifted = self.covariance(NEW_HARVEST._replace(leverage=1 + NEW_HARVEST.leverage))
        return shifted.plus(1) * (
            HARD_YEAR_ROOM * self.harvest_scale * (self.coverage_factor * self.noise) ** 2
        )


def value_coefficients(n_deviations: int, mixing: Floats, mean: float, spread: float) -> Floats:
    """Return what turns features into the standard score of a reported value."""
    return np.asarray(np.concatenate([np.zeros(n_deviations), mixing, [-mean]]) / spread)


def new_harvest_variances(leverages: Floats, scores: Floats) -> Floats:
    """Return the prior's, in units of the noise variance, given the values' standard scores."""
    prior = NEW_HARVEST
    return np.asarray(1 + (1 + prior.leverage) * leverages + prior.bias + prior.slope * scores**2)


def harvest_scale(ratios: Floats, harvests: Indices, repeats: Indices) -> float:
    """Weigh the prior against rows whose whole harvest was held out.

    ``ratios`` has their squared errors over the prior's variance, and NaN for other rows.
    """
    known = np.isfinite(ratios)
    if not known.any():
        return 1.0
    each = group_means(ratios[known], harvests[known])
    each = np.minimum(each, _MOST_OF_MEDIAN * max(1.0, float(np.median(each))))
    sizes = [n_groups(repeats[known & (harvests == it)]) for it in np.unique(harvests[known])]
    weights = np.divide(sizes, np.add(sizes, _HALF_WEIGHT_SAMPLES))
    scale = (_PRIOR_HARVESTS + each @ weights) / (_PRIOR_HARVESTS + weights.sum())
    return max(_LEAST_SCALE, float(scale))
