"""The rice paper's network, as a scikit-learn estimator."""

from __future__ import annotations

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.utils.validation import check_is_fitted, validate_data

from nirmill_drivers.arrays import Floats
from nirmill_training.estimators.spanning import principal_axes
from nirmill_training.graph import Affine, Signal

# Scores are divided by their standard deviation to this power. At 0 L-BFGS converges slowly, and at
# 1 it fits noise.
_WHITENING = 0.6


class Network(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """The mean of ``n_starts`` networks with one tanh layer, trained by L-BFGS, for one target.

    The first layer is fed the leading ``n_components`` principal components, which leaves
    hundreds of weights to fit where all channels would need thousands.

    Parameters
    ----------
    alpha : the weight decay, for standardised values
    """

    def __init__(
        self,
        n_hidden: int = 10,
        alpha: float = 0.01,
        n_starts: int = 5,
        n_components: int = 25,
        max_iter: int = 400,
        random_state: int = 0,
    ) -> None:
        self.n_hidden = n_hidden
        self.alpha = alpha
        self.n_starts = n_starts
        self.n_components = n_components
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        spectra, values = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        centre, mean, scale = spectra.mean(axis=0), values.mean(), values.std() or 1.0
        axes, variances = principal_axes(spectra - centre, self.n_components)
        axes = axes * (variances / variances[0]) ** (-_WHITENING / 2) / np.sqrt(variances[0])
        inputs = (spectra - centre) @ axes
        with warnings.catch_warnings():
            # The iteration limit is part of the regularisation.
            warnings.simplefilter("ignore", ConvergenceWarning)
            nets = [
                MLPRegressor(
                    hidden_layer_sizes=(self.n_hidden,),
                    activation="tanh",
                    solver="lbfgs",
                    alpha=self.alpha,
                    max_iter=self.max_iter,
                    tol=1e-7,
                    random_state=self.random_state + start,
                ).fit(inputs, (values - mean) / scale)
                for start in range(self.n_starts)
            ]
        self.n_iter_ = max(net.n_iter_ for net in nets)
        # The starts side by side are one wider network.
        self.hidden_weights_: Floats = axes @ np.hstack([net.coefs_[0] for net in nets])
        biases = np.concatenate([net.intercepts_[0] for net in nets])
        self.hidden_bias_: Floats = biases - centre @ self.hidden_weights_
        self.output_weights_: Floats = (
            np.vstack([net.coefs_[1] for net in nets]) * scale / len(nets)
        )
        self.output_bias_: Floats = mean + scale * np.mean([net.intercepts_[1] for net in nets], 0)
        return self

    def predict(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        spectra = validate_data(self, X, dtype=np.float64, reset=False)
        hidden = np.tanh(spectra @ self.hidden_weights_ + self.hidden_bias_)
        return np.asarray(hidden @ self.output_weights_ + self.output_bias_)[:, 0]

    def to_graph(self, signal: Signal) -> Affine:
        graph = signal.graph
        hidden = graph.op("Tanh", signal.project(self.hidden_weights_, self.hidden_bias_).emit())
        return Affine(graph, {hidden: self.output_weights_}, self.output_bias_)
