"""How far a scan is from the calibration spectra.

All but the level are measured on SNV spectra, with noisy channels weighted down:

gh, nh    mean squared whitened score on the leading components, from the centre and from the
          nearest calibration scan
residual  all that the leading components leave, each direction over its usual variance
peak      the largest squared residual of any one channel, which finds spikes and steps
level     the squared standard score of the scan's mean absorbance, plus that of its log spread
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import partial

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.spatial.distance import cdist

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.estimators.spanning import kennard_stone, principal_axes
from nirmill_training.graph import Graph, emit_centred
from nirmill_training.validation.folds import grouped_folds, n_groups
from nirmill_training.validation.guard_limits import DISTANCES
from nirmill_training.validation.shapes import least_spread

# Added to every distance, so that on noise-free spectra none consists of rounding alone.
_DISTANCE_FLOOR = 1e-6
_LEADING = 8
_COMPONENTS = 24
_NEIGHBOURS = 1000


def _shape_and_level(absorbance: Floats) -> tuple[Floats, Floats]:
    mean = absorbance.mean(axis=1, keepdims=True)
    length = np.linalg.norm(absorbance - mean, axis=1, keepdims=True)
    return (absorbance - mean) / length, np.hstack([mean, np.log(length)])


@dataclass(frozen=True)
class Guard:
    """A scan's deviations are its shape's channels and then its two levels, centred and scaled.

    Attributes
    ----------
    least_spread : a scan with no more is flat
    centre, weights : of the shape; directions beyond the components then have a variance of about 1
    whitening, loadings : (channels, components) that give whitened scores, and the way back
    neighbours : the calibration scans' leading scores
    """

    least_spread: Floats
    centre: Floats
    weights: Floats
    whitening: Floats
    loadings: Floats
    neighbours: Floats
    level_centre: Floats
    level_spread: Floats

    @classmethod
    def fit(cls, absorbance: Floats, groups: Indices) -> Guard:
        shapes, levels = _shape_and_level(absorbance)
        centre, channel_weights = shapes.mean(axis=0), _channel_weights(shapes)
        n_components = max(1, min(_COMPONENTS, n_groups(groups) // 3, len(centre) // 3))
        weighted = (shapes - centre) * channel_weights
        axes, variances = principal_axes(weighted, n_components)
        spreads = np.sqrt(variances)
        scores = weighted @ (axes / spreads)[:, :_LEADING]
        if len(scores) > _NEIGHBOURS:
            scores = scores[kennard_stone(scores, _NEIGHBOURS)]
        unit = spreads[-1]
        return cls(
            least_spread=np.array(least_spread(absorbance)),
            centre=centre,
            weights=channel_weights / unit,
            whitening=axes * unit / spreads,
            loadings=(axes * spreads / unit).T,
            neighbours=scores,
            level_centre=levels.mean(axis=0),
            # Spectra that were scatter-corrected before export all have the same level.
            level_spread=np.maximum(levels.std(axis=0), 1e-3),
        )

    @classmethod
    def from_file(cls, constants: Mapping[str, Floats]) -> Guard:
        return cls(*(constants[f"guard.{field.name}"] for field in fields(cls)))

    def deviations(self, absorbance: Floats) -> Floats:
        shapes, levels = _shape_and_level(absorbance)
        standard = (levels - self.level_centre) / self.level_spread
        return np.hstack([(shapes - self.centre) * self.weights, standard])

    def measure(self, absorbance: Floats) -> tuple[Floats, Floats]:
        """Return ``distances`` and the leading ``scores`` of usable scans."""
        return self.distances(self.deviations(absorbance))

    def distances(self, deviations: Floats) -> tuple[Floats, Floats]:
        """As `measure`, from the scans' deviations."""
        weighted, levels = np.split(deviations, [len(self.centre)], axis=1)
        scores, k = weighted @ self.whitening, self.neighbours.shape[1]
        leading, minor = np.split(scores, [k], axis=1)
        left = (weighted - scores @ self.loadings) ** 2
        distances = [
            np.mean(leading**2, axis=1),
            cdist(leading, self.neighbours, "sqeuclidean").min(axis=1) / k,
            np.sum(minor**2, axis=1) + left.sum(axis=1),
            left.max(axis=1),
            np.sum(levels**2, axis=1),
        ]
        return np.column_stack(distances) + _DISTANCE_FLOOR, leading

    def gauge(self, deviation: Floats) -> Floats:
        """Return the vector that measures how many times ``deviation`` a scan holds.

        It relies on the directions in which calibration scans vary least.
        """
        weighted, levels = np.split(deviation, [len(self.centre)])
        scores = weighted @ self.whitening
        solved = np.append(self.whitening @ scores + weighted - scores @ self.loadings, levels)
        return np.asarray(solved / (solved @ deviation + _DISTANCE_FLOOR))

    def _stored(self, graph: Graph, name: str) -> str:
        # Adjustments and transfers read these back from the file.
        return graph.constant(getattr(self, name), f"guard.{name}")

    def emit_deviations(self, graph: Graph, absorbance: str) -> str:
        """As `deviations`, with a NaN among those of a flat or non-finite scan."""
        op, stored = graph.op, partial(self._stored, graph)
        mean, centred, length = emit_centred(graph, absorbance)
        least_length = op("Mul", stored("least_spread"), np.sqrt(len(self.centre)))
        log_length = op("Log", op("Where", op("Greater", length, least_length), length, np.nan))
        shape = op("Sub", op("Div", centred, length), stored("centre"))
        levels = op("Sub", graph.concat(mean, log_length), stored("level_centre"))
        return graph.concat(
            op("Mul", shape, stored("weights")), op("Div", levels, stored("level_spread"))
        )

    def emit_distances(self, graph: Graph, deviations: str) -> tuple[str, str]:
        """As `distances`. One NaN among a scan's levels makes all its distances NaN."""
        op, stored = graph.op, partial(self._stored, graph)
        (n_channels, n_components), k = self.whitening.shape, self.neighbours.shape[1]
        weighted = graph.columns(deviations, 0, n_channels)
        scores = op("MatMul", weighted, stored("whitening"))
        residual = op("Gemm", scores, stored("loadings"), weighted, alpha=-1.0)
        left = op("Mul", residual, residual)
        leading = graph.columns(scores, 0, k)
        # Squared distances without the scan's own squared length, which ``sums`` adds below.
        lengths = np.vecdot(self.neighbours, self.neighbours)
        to_neighbours = op("Gemm", leading, stored("neighbours"), lengths, alpha=-2.0, transB=1)
        standard = graph.concat(scores, graph.columns(deviations, n_channels, n_channels + 2))
        parts = graph.concat(
            op("Mul", standard, standard),
            graph.reduce("ReduceMin", to_neighbours),
            graph.reduce("ReduceSum", left),
            graph.reduce("ReduceMax", left),
        )
        # One matrix sums the columns of ``parts`` into the five distances.
        gh, nh, residual_sum, peak, level = np.eye(len(DISTANCES))
        sums = np.vstack(
            [
                np.tile((gh + nh) / k, (k, 1)),
                np.tile(residual_sum, (n_components - k, 1)),
                np.tile(level, (2, 1)),
                nh / k,
                residual_sum,
                peak,
            ]
        )
        return op("Gemm", parts, sums, [_DISTANCE_FLOOR]), leading


def fit_guard(absorbance: Floats, groups: Indices, seed: int) -> tuple[Guard, Floats]:
    """Return the guard, and each row's distances from a guard that never saw its group."""
    held_out = np.empty((len(absorbance), len(DISTANCES)))
    for train, test in grouped_folds(groups, 10, seed):
        guard = Guard.fit(absorbance[train], groups[train])
        held_out[test] = guard.measure(absorbance[test])[0]
    return Guard.fit(absorbance, groups), held_out


def _channel_weights(shapes: Floats) -> Floats:
    """Weigh down each channel that is noisier than the quietest fifth of them."""
    # Second differences of the deviations hold little but noise; their median ignores bad scans.
    bends = np.abs(np.diff(shapes - np.median(shapes, axis=0), 2, axis=1))
    noise = maximum_filter1d(np.pad(np.median(bends, axis=0), 1, mode="edge"), 3)
    ordinary = max(float(np.quantile(noise, 0.2)), 1e-12)
    return np.asarray(ordinary / np.maximum(noise, ordinary))
