"""Spectral preprocessing as scikit-learn transformers, usable in any order.

All take (scans, channels). Derivatives and trends are per channel, not per nm.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import correlate1d, uniform_filter1d
from scipy.signal import savgol_filter
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from nirmill_drivers.arrays import Floats
from nirmill_drivers.errors import InputError
from nirmill_drivers.spectra import AXIS_TOLERANCE_NM
from nirmill_training.graph import Graph, LinearStep, Signal, emit_centred

# Relative to a scan's largest value: below this its spread is rounding.
_FLAT = 1e-12
_BLOCK_CHANNELS = 32
# Differences of this order keep a channel's noise and almost none of the broad NIR bands.
_NOISE_ORDER = 4
# Noise is averaged over this share of the axis.
_NOISE_SPAN = 1 / 40


class _Step(TransformerMixin, BaseEstimator, ABC):  # type: ignore[misc]
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        self._learn(validate_data(self, X, dtype=np.float64))
        return self

    def transform(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return self.apply(validate_data(self, X, dtype=np.float64, reset=False))

    def _learn(self, X: Floats) -> None:
        """Check the settings against the training scans, and keep what `apply` needs."""

    @abstractmethod
    def apply(self, X: Floats) -> Floats:
        """`transform` without the input checks, which would dominate a search's inner loop."""


class _LinearStep(_Step):
    def to_graph(self, signal: Signal) -> Signal:
        return signal.then(LinearStep(self.n_features_in_, self.apply, self._emit))

    @abstractmethod
    def _emit(self, graph: Graph, tensor: str) -> str:
        """Add the step's own nodes, for where it cannot be folded into a later matrix."""


def _centred(X: Floats) -> Floats:
    centred: Floats = X - X.mean(axis=1, keepdims=True)
    flat = np.abs(centred).max(axis=1) <= _FLAT * np.abs(X).max(axis=1)
    if flat.any():
        raise InputError(
            "flat_scan",
            "scan {scan} is flat, so its scatter cannot be corrected",
            scan=flat.argmax() + 1,
        )
    return centred


class SNV(_Step):
    """Standard normal variate: zero mean and unit spread (``ddof=1``) for each scan."""

    def apply(self, X: Floats) -> Floats:
        centred = _centred(X)
        centred /= np.sqrt(np.vecdot(centred, centred) / (X.shape[1] - 1))[:, None]
        return centred

    def to_graph(self, signal: Signal) -> Signal:
        _, centred, length = emit_centred(signal.graph, signal.emit())
        factor = np.sqrt(self.n_features_in_ - 1.0)
        rescale = LinearStep(
            self.n_features_in_, lambda X: X * factor, lambda graph, x: graph.op("Mul", x, factor)
        )
        return Signal(signal.graph, signal.graph.op("Div", centred, length), (rescale,))


class MSC(_Step):
    """Multiplicative scatter correction towards the mean training spectrum."""

    def _learn(self, X: Floats) -> None:
        self.reference_ = X.mean(axis=0)
        shape = _centred(self.reference_[None]).T
        self.slope_weights_ = shape / np.sum(shape**2)

    def apply(self, X: Floats) -> Floats:
        centred = _centred(X)
        corrected: Floats = centred / (centred @ self.slope_weights_) + self.reference_.mean()
        return corrected

    def to_graph(self, signal: Signal) -> Signal:
        graph = signal.graph
        tensor = signal.emit()
        centred = graph.op("Sub", tensor, graph.reduce("ReduceMean", tensor))
        scaled = graph.op("Div", centred, graph.op("MatMul", centred, self.slope_weights_))
        return Signal(graph, graph.op("Add", scaled, self.reference_.mean()))


class Detrend(_LinearStep):
    """Subtract each scan's least-squares polynomial."""

    def __init__(self, degree: int = 1) -> None:
        self.degree = degree

    def _learn(self, X: Floats) -> None:
        if not 0 <= self.degree < X.shape[1] - 1:
            raise InputError(
                "cannot_detrend",
                "cannot detrend {channels} channels with degree {degree}",
                channels=X.shape[1],
                degree=self.degree,
            )
        positions = np.linspace(-1, 1, X.shape[1])
        self.basis_ = np.linalg.qr(np.vander(positions, self.degree + 1))[0]

    def apply(self, X: Floats) -> Floats:
        return np.asarray(X - (X @ self.basis_) @ self.basis_.T)

    def _emit(self, graph: Graph, tensor: str) -> str:
        return graph.op("Gemm", graph.op("MatMul", tensor, self.basis_), -self.basis_.T, tensor)


class Integral(_LinearStep):
    """Undo a derivative: each scan's running sum, less its mean since the constant is lost."""

    def apply(self, X: Floats) -> Floats:
        sums = X.cumsum(axis=1)
        return np.asarray(sums - sums.mean(axis=1, keepdims=True))

    def _emit(self, graph: Graph, tensor: str) -> str:
        return emit_centred(graph, graph.op("CumSum", tensor, np.array(1)))[1]


class RangeCut(_LinearStep):
    """Keep the channels from ``low_nm`` to ``high_nm``, both included."""

    def __init__(self, wavelengths_nm: ArrayLike, low_nm: float, high_nm: float) -> None:
        self.wavelengths_nm = wavelengths_nm
        self.low_nm = low_nm
        self.high_nm = high_nm

    def _learn(self, X: Floats) -> None:
        axis = np.asarray(self.wavelengths_nm, dtype=np.float64)
        if len(axis) != X.shape[1]:
            raise InputError(
                "wavelengths_mismatch",
                "{n_axis} wavelengths were given for {channels} channels",
                n_axis=len(axis),
                channels=X.shape[1],
            )
        self.channels_ = np.flatnonzero(
            (axis >= self.low_nm - AXIS_TOLERANCE_NM) & (axis <= self.high_nm + AXIS_TOLERANCE_NM)
        )
        if len(self.channels_) < 3:
            raise InputError(
                "range_too_narrow",
                "the range {low_nm:g}-{high_nm:g} nm keeps {n_channels} channels; "
                "choose one within {from_nm:.6g}-{to_nm:.6g} nm",
                low_nm=self.low_nm,
                high_nm=self.high_nm,
                n_channels=len(self.channels_),
                from_nm=axis.min(),
                to_nm=axis.max(),
            )

    def apply(self, X: Floats) -> Floats:
        return X[:, self.channels_]

    def _emit(self, graph: Graph, tensor: str) -> str:
        return graph.op("Gather", tensor, self.channels_.astype(np.int64), axis=1)


@cache
def _window_filters(window: int, degree: int, derivative: int) -> Floats:
    """Column j holds the weights of output j of one window: the two ends, and the centre."""
    return np.asarray(savgol_filter(np.eye(window), window, degree, derivative))


class SavitzkyGolay(_LinearStep):
    """Smooth or differentiate. At each end the last window's polynomial is evaluated."""

    def __init__(self, window: int = 15, derivative: int = 0, degree: int = 2) -> None:
        self.window = window
        self.derivative = derivative
        self.degree = degree

    def _learn(self, X: Floats) -> None:
        if self.window % 2 == 0 or not self.degree < self.window <= X.shape[1]:
            raise InputError(
                "bad_window",
                "a Savitzky-Golay window must be odd, above {degree} and at most the {channels} "
                "channels, not {window}",
                degree=self.degree,
                channels=X.shape[1],
                window=self.window,
            )
        if not 0 <= self.derivative <= self.degree:
            raise InputError(
                "derivative_too_high",
                "derivative {derivative} needs a degree at least as high",
                derivative=self.derivative,
            )
        self.filters_ = _window_filters(self.window, self.degree, self.derivative)

    def apply(self, X: Floats) -> Floats:
        half = self.window // 2
        filtered: Floats = correlate1d(X, self.filters_[:, half], axis=1)
        filtered[:, :half] = X[:, : self.window] @ self.filters_[:, :half]
        filtered[:, X.shape[1] - half :] = X[:, -self.window :] @ self.filters_[:, half + 1 :]
        return filtered

    def _emit(self, graph: Graph, tensor: str) -> str:
        # Conv has no float64 kernel and a dense matrix takes megabytes, so overlapping blocks
        # of the spectrum share one small matrix.
        channels, window, half = self.n_features_in_, self.window, self.window // 2
        span = _BLOCK_CHANNELS + 2 * half
        starts = np.arange(0, channels - 2 * half, _BLOCK_CHANNELS)
        blocks = np.minimum(starts[:, None] + np.arange(span), channels - 1).astype(np.int64)
        band = np.zeros((span, _BLOCK_CHANNELS))
        for column in range(_BLOCK_CHANNELS):
            band[column : column + window, column] = self.filters_[:, half]
        filtered = graph.op("MatMul", graph.op("Gather", tensor, blocks, axis=1), band)
        return graph.concat(
            graph.op("MatMul", graph.columns(tensor, 0, window), self.filters_[:, :half]),
            graph.columns(graph.op("Flatten", filtered), 0, channels - 2 * half),
            graph.op(
                "MatMul", graph.columns(tensor, -window, channels), self.filters_[:, half + 1 :]
            ),
        )


class NoiseWeightedDerivative(SavitzkyGolay):
    """Differentiate, then scale down the channels that are noisier than the median one.

    Without this, a saturated band or the end of a detector's range would dominate a later SNV.
    """

    def _learn(self, X: Floats) -> None:
        super()._learn(X)
        n_channels = X.shape[1]
        self.weights_ = np.ones(n_channels)
        roughness = np.mean(np.diff(X - X.mean(axis=0), _NOISE_ORDER) ** 2, axis=0)
        if roughness.size and np.median(roughness) > 0:
            averaged = uniform_filter1d(roughness, max(3, int(_NOISE_SPAN * n_channels)))
            noise = np.sqrt(np.pad(np.abs(averaged), _NOISE_ORDER // 2, mode="edge"))
            self.weights_ = np.median(noise) / np.maximum(noise, np.median(noise))

    def apply(self, X: Floats) -> Floats:
        filtered = super().apply(X)
        filtered *= self.weights_
        return filtered

    def _emit(self, graph: Graph, tensor: str) -> str:
        return graph.op("Mul", super()._emit(graph, tensor), self.weights_)
