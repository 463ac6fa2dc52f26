"""A user's fitted scikit-learn regressor or pipeline, turned into a graph step by step.

Each step takes the first way that fits it: its own ``to_graph``; a matrix, if it is linear; a
float64 form that we know; skl2onnx in float64; skl2onnx in float32.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.pipeline import Pipeline
from sklearn.svm import SVR, NuSVR

from nirmill_agent.model.runtime import open_session, outputs_agree
from nirmill_drivers.arrays import Floats
from nirmill_drivers.errors import InputError
from nirmill_training.estimators.preprocessing import MSC, SNV
from nirmill_training.graph import OPSET, Affine, Graph, LinearStep, Signal

# Relative to the largest of their kind, smaller numbers are rounding.
_ROUNDING = 1e-13
_EQUAL_WITHIN = 1e-8
# A matrix with no larger a share of entries in any column is stored without its zeros.
_SPARSE = 0.2


def steps_of(estimator: Any) -> Iterator[Any]:
    """Yield the steps of pipelines, and of a fitted search's best."""
    if hasattr(estimator, "best_estimator_"):
        yield from steps_of(estimator.best_estimator_)
    elif isinstance(estimator, Pipeline):
        for _, step in estimator.steps:
            yield from steps_of(step)
    elif estimator not in (None, "passthrough"):
        yield estimator


def title_of(estimator: Any) -> str:
    return ", ".join(type(step).__name__ for step in steps_of(estimator))


@contextmanager
def failures_named(estimator: Any, n_scans: int) -> Iterator[None]:
    """Turn whatever a user's estimator raises into an `InputError` that names it."""
    try:
        yield
    except Exception as error:  # a user's steps may raise anything
        raise InputError(
            "own_method_failed",
            "{title} failed on {n_scans} scans: {error:.300}",
            title=title_of(estimator),
            n_scans=n_scans,
            error=str(error).strip(),
        ) from error


class OwnModel(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A user's ``fitted`` estimator, with a few ``examples`` of the scans that it learnt from."""

    #: The graph may differ by this share of a value, which leaves room for trees in float32.
    TOLERANCE = 1e-5

    def __init__(self, fitted: Any, examples: Floats) -> None:
        self.fitted, self.examples = fitted, examples
        self.n_features_in_ = examples.shape[1]

    def predict(self, absorbance: Floats) -> Floats:
        with failures_named(self.fitted, len(absorbance)):
            return np.ravel(self.fitted.predict(absorbance))

    @property
    def trial_scans(self) -> Floats:
        """The examples and blends of them: a step may be exact on its training scans alone."""
        return np.vstack([self.examples, 0.7 * self.examples + 0.3 * self.examples[::-1]])

    def try_export(self) -> None:
        """Check the whole graph, since a sound step may magnify an earlier one's rounding."""
        # Imported here, so that workers which only fit do not load skl2onnx.
        from nirmill_training.estimators.converters import register

        register(OwnModel)
        scans = self.trial_scans
        expected = self.predict(scans)[:, None]
        found = _through_onnx(self, scans)[1]
        if not outputs_agree(found, expected, self.TOLERANCE):
            raise InputError(
                "steps_drift",
                "as a graph, {title} differs from Python by up to {drift:.2g}. A step magnifies "
                "rounding, as when it scales a channel that an earlier one has made constant",
                title=title_of(self.fitted),
                drift=float(np.abs(found - expected).max()),
            )

    def to_graph(self, signal: Signal) -> Affine:
        """Raise an `InputError` that names a step which has no graph equal to it."""
        graph, offset = signal.graph, np.zeros(self.n_features_in_)
        inputs = self.trial_scans
        *_, last = steps = list(steps_of(self.fitted))
        for step in steps:
            apply = partial(_applied, step.predict if step is last else step.transform)
            outputs = apply(inputs)
            if not hasattr(step, "to_graph") and (linear := _as_linear(apply, inputs)):
                matrix, constant = linear
                signal, offset = signal.then(_matrix_step(matrix)), offset @ matrix + constant
            else:
                if offset.any():
                    signal = Signal(graph, graph.op("Add", signal.emit(), offset))
                emitted = _emit(step, signal, inputs, outputs)
                signal = Signal(graph, emitted.emit()) if isinstance(emitted, Affine) else emitted
                offset = np.zeros(outputs.shape[1])
            inputs = outputs
        return signal.project(np.eye(1), offset)


def _applied(function: Callable[[Floats], Any], inputs: Floats) -> Floats:
    return np.asarray(function(inputs), dtype=np.float64).reshape(len(inputs), -1)


def _as_linear(apply: Callable[[Floats], Floats], inputs: Floats) -> tuple[Floats, Floats] | None:
    """Return the matrix and the constant that do as ``apply`` does, if there are any."""
    centre, size = inputs.mean(axis=0), np.abs(inputs).max(axis=0) + 1e-100
    # Far from the scans too, where a step that clips or takes logarithms shows itself.
    far = centre + 10 * size * np.random.default_rng(0).normal(size=(4, len(size)))
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        middle = apply(centre[None])
        if not _is_equal(apply(far) - middle, middle - apply(2 * centre - far)):
            return None
        changes = apply(centre + np.diag(size)) - middle
        changes[np.abs(changes) < _ROUNDING * np.abs(changes).max()] = 0
        matrix = changes / size[:, None]
        constant = (middle - centre @ matrix)[0]
        constant[np.abs(constant) < _ROUNDING * np.abs(changes).max()] = 0
        if all(_is_equal(it @ matrix + constant, apply(it)) for it in (far, inputs)):
            return matrix, constant
    return None


def _is_equal(one: Floats, other: Floats) -> bool:
    return bool(np.abs(one - other).max() <= _EQUAL_WITHIN * np.abs(other).max())


def _matrix_step(matrix: Floats) -> LinearStep:
    def emit(graph: Graph, tensor: str) -> str:
        n_taps = max(1, np.count_nonzero(matrix, axis=0).max())
        if n_taps > _SPARSE * len(matrix):
            return graph.op("MatMul", tensor, matrix)
        taps = np.argsort(matrix == 0, axis=0, kind="stable")[:n_taps]
        near = graph.op("Gather", tensor, taps, axis=1)
        weighted = graph.op("Mul", near, np.take_along_axis(matrix, taps, axis=0))
        return graph.op("ReduceSum", weighted, np.array([1]), keepdims=0)

    return LinearStep(len(matrix), lambda rows: rows @ matrix, emit)


def _emit(step: Any, signal: Signal, inputs: Floats, outputs: Floats) -> Signal | Affine:
    graph, name, n = signal.graph, type(step).__name__, inputs.shape[1]
    if hasattr(step, "to_graph"):
        emitted: Signal | Affine = step.to_graph(signal)
        return emitted
    # These two are chemotools'. Its SNV divides by the spread over n, and ours over n - 1.
    if name == "StandardNormalVariate":
        return (
            SNV().fit(inputs).to_graph(signal).then(_matrix_step(np.eye(n) * np.sqrt(n / (n - 1))))
        )
    if name == "MultiplicativeScatterCorrection":
        ours = MSC().fit(np.atleast_2d(step.reference_))
        if _is_equal(ours.apply(inputs), outputs):
            return ours.to_graph(signal)
    if isinstance(step, SVR | NuSVR) and step.kernel == "rbf" and len(step.support_):
        apart = graph.squared_distances(signal.emit(), step.support_vectors_)
        kernel = graph.op("Exp", graph.op("Mul", apart, -float(step._gamma)))
        return Affine(graph, {kernel: step.dual_coef_.T}, step.intercept_)
    part, kind = _converted(step, inputs, outputs)
    return Signal(graph, graph.include(part, signal.emit(), kind, outputs.shape[1]))


def _through_onnx(estimator: Any, inputs: Any) -> tuple[Any, Floats]:
    """Return skl2onnx's graph of an estimator, and what that makes of the ``inputs``."""
    from skl2onnx import to_onnx

    with warnings.catch_warnings(action="ignore"):
        part = to_onnx(estimator, inputs[:1], target_opset={"": OPSET, "ai.onnx.ml": 3})
    found = open_session(part.SerializeToString()).run(None, {part.graph.input[0].name: inputs})
    return part, found[0].reshape(len(inputs), -1)


def _converted(step: Any, inputs: Floats, outputs: Floats) -> tuple[Any, type]:
    """Return the graph of a step, and the type of number that it takes."""
    drift, reason = None, ""
    for kind in (np.float64, np.float32):
        try:
            part, found = _through_onnx(step, inputs.astype(kind))
            found = found.reshape(outputs.shape)
        except Exception as error:  # converters and onnxruntime share no class of error
            reason = str(error).split("\n")[0].split(". ")[0][:200]
            continue
        if outputs_agree(found, outputs, OwnModel.TOLERANCE / 2):
            return part, kind
        drift = float(np.abs(found - outputs).max())
    if drift is not None:
        raise InputError(
            "step_drifts",
            "the step {step} converts only with float32 numbers or in part, and then differs from "
            "Python by up to {drift:.2g}; scale its input, regularise it more, or use another",
            step=type(step).__name__,
            drift=drift,
        )
    raise InputError(
        "step_not_converted",
        "the step {step} cannot be converted to ONNX, so no station could run it ({reason}); "
        "use another. It can still stand among the methods to compare",
        step=type(step).__name__,
        reason=reason,
    )
