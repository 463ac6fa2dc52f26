"""One-class models as scikit-learn transformers: scans in, distances from the class out.

With ``n_components`` a detector works on principal components of its training rows, and gives
the residual as a second distance, since what the components miss may be the adulterant.
None sets a limit: limits from training scores reject too many genuine samples.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.svm import OneClassSVM
from sklearn.utils.validation import check_is_fitted, validate_data

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.estimators.spanning import principal_axes
from nirmill_training.graph import Affine, Graph, Signal

_TINY = 1e-300
# Far below any noise: the residual of noise-free spectra must not be rounding alone.
_ROUNDING = 1e-20
_MOST_AXES = 100


def channel_spreads(spectra: Floats) -> Floats:
    """Return each channel's standard deviation, with a floor lest a dead one be magnified."""
    spreads = spectra.std(axis=0)
    return np.asarray(np.maximum(spreads, 0.01 * np.median(spreads) + 1e-12))


class Detector(TransformerMixin, BaseEstimator, ABC):  # type: ignore[misc]
    n_components: int | None

    def fit(self, X: ArrayLike, y: Any = None, groups: Indices | None = None) -> Self:
        spectra = validate_data(self, X, dtype=np.float64, ensure_min_samples=3)
        return self.learn(spectra, np.arange(len(spectra)) if groups is None else groups)

    def learn(self, spectra: Floats, groups: Indices) -> Self:
        """`fit` without the input checks, which would dominate leaving out each sample in turn."""
        self.centre_: Floats = spectra.mean(axis=0)
        self.axes_: Floats | None = None
        if self.n_components is not None:
            # One direction must be left for the residual.
            most = max(1, min(self.n_components, min(spectra.shape) - 2))
            self.axes_ = principal_axes(spectra - self.centre_, most)[0]
        self._learn(*self._split(spectra), groups)
        return self

    def transform(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return self.measure(validate_data(self, X, dtype=np.float64, reset=False))

    def measure(self, spectra: Floats) -> Floats:
        return self._distances(*self._split(spectra))

    def _split(self, spectra: Floats) -> tuple[Floats, Floats]:
        """Return the points that the detector sees, and (scans, 0 or 1) squared residuals."""
        centred = spectra - self.centre_
        if self.axes_ is None:
            return centred, centred[:, :0]
        points = centred @ self.axes_
        left = centred - points @ self.axes_.T
        return points, np.sum(left**2, axis=1, keepdims=True) + _ROUNDING

    def to_graph(self, signal: Signal) -> Signal:
        graph = signal.graph
        points = centred = graph.op("Sub", signal.emit(), self.centre_)
        residuals = []
        if self.axes_ is not None:
            points = graph.op("MatMul", centred, self.axes_)
            left = graph.op("Gemm", points, -self.axes_.T, centred)
            residuals = [graph.op("Add", graph.reduce("ReduceSumSquare", left), _ROUNDING)]
        return Signal(graph, self._emit(graph, points, residuals))

    @abstractmethod
    def _learn(self, points: Floats, residuals: Floats, groups: Indices) -> None:
        """Fit to the training scans, as `_split` gives them."""

    @abstractmethod
    def _distances(self, points: Floats, residuals: Floats) -> Floats:
        """Return (scans, 1 or 2)."""

    @abstractmethod
    def _emit(self, graph: Graph, points: str, residuals: list[str]) -> str:
        """As `_distances`, in the graph."""


class Gauss(Detector):
    """Squared Mahalanobis distance, with ``ridge`` times the total sum of squares added to X'X.

    With ``autoscale`` each channel is first brought to unit variance.
    """

    def __init__(
        self, n_components: int | None = None, ridge: float = 1e-3, autoscale: bool = False
    ) -> None:
        self.n_components = n_components
        self.ridge = ridge
        self.autoscale = autoscale

    def _learn(self, points: Floats, residuals: Floats, groups: Indices) -> None:
        spread = channel_spreads(points) if self.autoscale else np.ones(points.shape[1])
        scaled = points / spread
        directions, variances = principal_axes(scaled, _MOST_AXES)
        floor = self.ridge * np.mean(np.vecdot(scaled, scaled)) / (len(points) - 1) + 1e-100
        self.scales_: Floats = 1 / (spread * np.sqrt(floor))
        self.explained_: Floats = directions * np.sqrt(variances / (variances + floor))

    def _distances(self, points: Floats, residuals: Floats) -> Floats:
        scaled = points * self.scales_
        explained = scaled @ self.explained_
        squares = np.vecdot(scaled, scaled) - np.vecdot(explained, explained)
        return np.column_stack([np.abs(squares), residuals])

    def _emit(self, graph: Graph, points: str, residuals: list[str]) -> str:
        scaled = graph.op("Mul", points, self.scales_)
        explained = graph.op("MatMul", scaled, self.explained_)
        squares = (graph.reduce("ReduceSumSquare", tensor) for tensor in (scaled, explained))
        return graph.concat(graph.op("Abs", graph.op("Sub", *squares)), *residuals)


class KNNDD(Detector):
    """The distance to the nearest training scan, over that scan's distance to another sample."""

    def __init__(self, n_components: int | None = 2) -> None:
        self.n_components = n_components

    def _learn(self, points: Floats, residuals: Floats, groups: Indices) -> None:
        self.points_ = points
        among = np.where(groups[:, None] == groups, np.inf, cdist(points, points))
        self.own_: Floats = np.maximum(among.min(axis=1), 1e-6 * points.std() + _TINY)

    def _distances(self, points: Floats, residuals: Floats) -> Floats:
        distances = cdist(points, self.points_)
        own = self.own_[distances.argmin(axis=1)]
        return np.column_stack([distances.min(axis=1) / own, residuals])

    def _emit(self, graph: Graph, points: str, residuals: list[str]) -> str:
        squared = graph.squared_distances(points, self.points_)
        own = graph.op("Gather", self.own_, graph.op("ArgMin", squared, axis=1))
        nearest = graph.op("Sqrt", graph.reduce("ReduceMin", squared))
        return graph.concat(graph.op("Div", nearest, own), *residuals)


class SVDD(Detector):
    """Support vector data description with the kernel exp(-d^2 / width^2) (Tax and Duin).

    With that kernel it equals the one-class SVM. The distance is minus the logarithm of the kernel
    sum, which ranks scans as the distance from the sphere's centre does but never saturates.

    Parameters
    ----------
    width : by default the narrowest at which few rows are support vectors, since their share
        estimates how many genuine samples the sphere would miss
    nu : the share of training rows that may lie outside
    """

    def __init__(
        self, n_components: int | None = 2, width: float | None = None, nu: float = 0.05
    ) -> None:
        self.n_components = n_components
        self.width = width
        self.nu = nu

    def _learn(self, points: Floats, residuals: Floats, groups: Indices) -> None:
        squared = cdist(points, points, "sqeuclidean")
        typical = np.sqrt(squared.mean()) + 1e-100
        for width in [self.width] if self.width else typical * np.array([0.7, 1, 1.4, 2, 4]):
            machine = OneClassSVM(kernel="precomputed", nu=self.nu, tol=1e-7)
            machine.fit(np.exp(-squared / width**2))
            if len(machine.support_) <= max(3 * self.nu * len(points), 6):
                break
        self.width_ = float(width)
        self.support_: Floats = points[machine.support_]
        self.alphas_: Floats = machine.dual_coef_[0] / machine.dual_coef_.sum()

    def _distances(self, points: Floats, residuals: Floats) -> Floats:
        kernel = np.exp(-cdist(points, self.support_, "sqeuclidean") / self.width_**2)
        return np.column_stack([-np.log(kernel @ self.alphas_ + _TINY), residuals])

    def _emit(self, graph: Graph, points: str, residuals: list[str]) -> str:
        squared = graph.squared_distances(points, self.support_)
        kernel = graph.op("Exp", graph.op("Mul", squared, -(self.width_**-2)))
        summed = Affine(graph, {kernel: self.alphas_[:, None]}, np.array([_TINY])).emit()
        return graph.concat(graph.op("Neg", graph.op("Log", summed)), *residuals)


class DDSIMCA(Detector):
    """Data-driven SIMCA's full distance, by the method of moments.

    Pomerantsev and Rodionova, J. Chemometrics 28:429. Score distance and residual are added,
    each scaled to a chi-squared variable with its estimated degrees of freedom.
    """

    def __init__(self, n_components: int = 3) -> None:
        self.n_components = n_components

    def _learn(self, points: Floats, residuals: Floats, groups: Indices) -> None:
        leverage = 1 / (np.sum(points**2, axis=0) + 1e-100)
        self.score_weights_: Floats = leverage * _chi_squared_scale(points**2 @ leverage)
        self.residual_weight_ = _chi_squared_scale(residuals[:, 0])

    def _distances(self, points: Floats, residuals: Floats) -> Floats:
        return (points**2 @ self.score_weights_)[:, None] + residuals * self.residual_weight_

    def _emit(self, graph: Graph, points: str, residuals: list[str]) -> str:
        parts = graph.concat(graph.op("Mul", points, points), *residuals)
        weights = np.append(self.score_weights_, self.residual_weight_)
        return graph.op("MatMul", parts, weights[:, None])


def _chi_squared_scale(distances: Floats) -> float:
    mean = distances.mean() + 1e-100
    freedom = np.clip(np.round(2 * mean**2 / (distances.var(ddof=1) + _TINY)), 1, 250)
    return float(freedom / mean)
