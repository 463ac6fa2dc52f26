"""The members, and their blend as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from nirmill_drivers.arrays import Floats
from nirmill_training.estimators.gaussian_process.evidence import matern
from nirmill_training.estimators.gaussian_process.member import Member, MemberFit, SampleBlocks
from nirmill_training.estimators.gaussian_process.views import Line, View, transformed
from nirmill_training.estimators.recipes import Recipe, fitting_windows
from nirmill_training.graph import Affine, Signal, side_by_side

# The first three seek out the bands that matter; the others trust the whole spectrum, which is
# safer with few or noisy samples. Second derivatives carry over best to a new harvest, so most
# members use them. Windows are for 200 channels.
_MEMBERS = (
    Member(("d2:15", "wd2:13,snv"), 12, evenness=1, spread=1),
    Member(("raw", "snv,d1:9"), 12),
    Member(("d1:5",), 32, evenness=1, spread=2.5, band_spread=3, follows_trend=False),
    Member(("wd2:13,snv",)),
    Member(("wd2:23,snv",)),
    Member(("wd1:9,snv",)),
    Member(("d2:17",)),
)
# Derivatives say little on a sensor with a few broad channels, so there these join in.
_FEW_CHANNELS = 50
_UNFILTERED = (Member(("raw",)), Member(("snv",)))
# Interval weights were tuned on the left-out rows too, so the errors of members with intervals are
# raised by this over the number of samples.
_TUNING_COST = 15
# A member with a smaller share is dropped, which saves time in training and on the station.
_LEAST_SHARE = 0.02


def default_members(n_channels: int) -> list[Member]:
    return [
        replace(member, recipes=tuple(fitting_windows(text, n_channels) for text in member.recipes))
        for member in _MEMBERS + (_UNFILTERED if n_channels < _FEW_CHANNELS else ())
    ]


def _shares(errors: Floats) -> Floats:
    """Weigh members by a fixed rule, since fitted weights overfit small sets.

    One that errs 10% more than the best gets 0.79 of its weight; 50% more, 0.2; twice, 0.02.
    """
    excess = np.log(errors / errors.min())
    weights = np.exp(-2 * excess - 5 * excess**2)
    weights[(weights < _LEAST_SHARE * weights.sum()) & (excess > 0)] = 0
    return np.asarray(weights / weights.sum())


class GaussianProcessBlend(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A weighted mean of Gaussian processes, for one target, on raw absorbance.

    Parameters
    ----------
    wavelengths_nm : needed only by recipes that cut a range

    Attributes
    ----------
    errors_ : each member's leave-group-out error
    weights_ : each member's share
    """

    def __init__(
        self,
        members: Sequence[Member] | None = None,
        wavelengths_nm: Floats | None = None,
        random_state: int = 0,
    ) -> None:
        self.members = members
        self.wavelengths_nm = wavelengths_nm
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        repeats: ArrayLike | None = None,
        views: dict[str, View] | None = None,
    ) -> Self:
        """``repeats`` has each row's sample. Without it, a group's rows of one value are one.

        Fits of several targets on the same ``X`` save work by sharing one dictionary of ``views``,
        which starts empty.
        """
        absorbance, values = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        group_of = np.unique(
            np.arange(len(values)) if groups is None else groups, return_inverse=True
        )[1]
        if repeats is None:
            repeats = np.unique(np.column_stack([group_of, values]), axis=0, return_inverse=True)[1]
        samples = SampleBlocks(group_of, np.ravel(repeats), self.random_state)
        mean, scale = values.mean(), values.std() or 1.0
        n_channels = absorbance.shape[1]
        axis = (
            np.arange(1.0, n_channels + 1) if self.wavelengths_nm is None else self.wavelengths_nm
        )
        members = self.members or default_members(n_channels)
        views = {} if views is None else views
        for text in {text for member in members for text in member.recipes} - views.keys():
            views[text] = View(Recipe.parse(text, axis), absorbance)
        fits = [MemberFit(member, views, (values - mean) / scale, samples) for member in members]
        self.errors_ = scale * (np.sqrt([np.nanmean(fit.left_out**2) for fit in fits]) + 1e-12)
        has_intervals = np.array([member.n_intervals > 1 for member in members])
        flattery = 1 + _TUNING_COST * has_intervals / (group_of.max() + 1)
        self.weights_ = _shares(flattery * self.errors_)

        terms: list[tuple[View, Floats]] = []
        self.curves_ = []
        for index in np.flatnonzero(self.weights_).tolist():
            posterior, weight = fits[index].finish(), scale * self.weights_[index]
            terms += [(view, weight * vector) for view, vector in posterior.terms]
            mean += weight * posterior.intercept
            dual, slope = weight * posterior.curve.dual, weight * posterior.curve.slope_beyond
            self.curves_.append(posterior.curve._replace(dual=dual, slope_beyond=slope))
        self.line_ = Line.of(terms, float(mean))
        return self

    def predict(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        absorbance = validate_data(self, X, dtype=np.float64, reset=False)
        spectra = {steps: transformed(steps, absorbance) for steps, _ in self.line_.terms}
        values = self.line_.predict(spectra)
        for curve in self.curves_:
            trends = curve.trend.predict(spectra)
            within = np.clip(trends, *curve.trend_range)
            values += curve.slope_beyond * (trends - within)
            along = within[:, None] - curve.landmark_trends
            across = curve.embedding.squared_distances(spectra[curve.embedding.steps])
            values += matern(np.sqrt(across + along**2) * curve.per_length) @ curve.dual
        return values

    def to_graph(self, signal: Signal) -> Affine:
        graph, op, curves = signal.graph, signal.graph.op, self.curves_
        # All curves share each node: one column for each landmark of each curve.
        curve_of = np.repeat(np.arange(len(curves)), [len(curve.dual) for curve in curves])
        trends = side_by_side([curve.trend.to_graph(signal) for curve in curves]).emit()
        lowest, highest = np.array([curve.trend_range for curve in curves]).T
        within = op("Min", op("Max", trends, lowest), highest)
        along = op(
            "Sub",
            op("Gather", within, curve_of, axis=1),
            np.concatenate([curve.landmark_trends for curve in curves]),
        )
        across = graph.concat(*(curve.embedding.emit_squared_distances(signal) for curve in curves))
        rates = -np.array([curve.per_length for curve in curves])[curve_of]
        minus = op("Mul", op("Sqrt", op("Add", across, op("Mul", along, along))), rates)
        polynomial = op("Add", op("Mul", minus, op("Sub", op("Mul", minus, 1 / 3), 1.0)), 1.0)
        correlations = op("Mul", polynomial, op("Exp", minus))
        dual = np.concatenate([curve.dual for curve in curves])[:, None]
        slopes = np.array([[curve.slope_beyond] for curve in curves])
        bends = {correlations: dual, op("Sub", trends, within): slopes}
        return self.line_.to_graph(signal) + Affine(graph, bends, np.zeros(1))
