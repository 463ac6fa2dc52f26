"""One Gaussian process of the blend."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.spatial.distance import cdist

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.estimators.gaussian_process.evidence import (
    CONSTANT,
    Block,
    Variances,
    matern,
    maximise,
    weight_prior,
)
from nirmill_training.estimators.gaussian_process.views import Embedding, Line, View

# The likelihood's cost is cubic in a block's size; the posterior then uses every row.
_BLOCK_SAMPLES = 450
_MOST_BLOCKS = 3
# The standard deviation of the trend as a coordinate, where all others together have 1.
_TREND_SPREAD = 0.7
_CHUNK_ROWS = 500


@dataclass(frozen=True)
class Member:
    """The design of one Gaussian process.

    Attributes
    ----------
    recipes : each gives a linear kernel per interval; the last gives the curved kernel too
    evenness : see `View.intervals`
    spread, band_spread : how freely the intervals' weights may differ; see `weight_prior`
    follows_trend : whether it is fitted again, with its own linear prediction (its trend) as one
        more coordinate of the curved kernel. That finds a response which bends or saturates.
    """

    recipes: tuple[str, ...]
    n_intervals: int = 1
    evenness: float = 0.5
    spread: float = 1.5
    band_spread: float = 2.0
    follows_trend: bool = True


class Curve(NamedTuple):
    """The Matern kernel's part of a prediction.

    Attributes
    ----------
    per_length : sqrt(5) over the kernel's length scale
    dual : the coefficients of the correlations with the landmarks
    trend, landmark_trends : the kernel's extra coordinate, and its value at each landmark; zero if
        there is none
    trend_range, slope_beyond : outside this range the coordinate stays at its end, and the value
        goes on with this slope. A curve alone would level off, and read extreme samples as mild.
    """

    embedding: Embedding
    per_length: float
    dual: Floats
    trend: Line
    landmark_trends: Floats
    trend_range: tuple[float, float] = (0.0, 0.0)
    slope_beyond: float = 0.0


class Posterior(NamedTuple):
    """A fitted member, for standardised values. ``terms`` are centred views and coefficients."""

    terms: list[tuple[View, Floats]]
    intercept: float
    curve: Curve

    def linear_part(self) -> Floats:
        """Return what the linear kernels give for each training row."""
        return np.asarray(np.sum([view.centred @ vector for view, vector in self.terms], axis=0))


class SampleBlocks:
    """Blocks of rows in which none are repeats of each other.

    Repeats share one lab error. A likelihood that saw them as independent would call the noise
    zero and fit every sample exactly, so variances are learnt from one scan of each at a time.
    """

    def __init__(self, groups: Indices, repeats: Indices, seed: int) -> None:
        self.groups = groups
        _, sample, sizes = np.unique(repeats, return_inverse=True, return_counts=True)
        self.n_repeats = sizes[sample]
        rng = np.random.default_rng(seed)
        by_sample = np.lexsort((rng.random(len(sample)), sample))
        starts = np.cumsum(sizes) - sizes
        if len(sizes) > _BLOCK_SAMPLES:
            n_blocks = -(-len(sizes) // _BLOCK_SAMPLES)
            parts = np.array_split(rng.permutation(by_sample[starts]), n_blocks)
            self.blocks, self.block_weight = parts[:_MOST_BLOCKS], 1.0
        else:
            draws = min(_MOST_BLOCKS, int(np.median(sizes)))
            self.blocks = [by_sample[starts + draw % sizes] for draw in range(draws)]
            self.block_weight = 1 / draws


class MemberFit:
    """Fits a member in two steps, since a blend drops some after the first.

    Attributes
    ----------
    left_out : each row's residual had its group been left out of the first step
    """

    def __init__(
        self, member: Member, all_views: Mapping[str, View], values: Floats, samples: SampleBlocks
    ) -> None:
        self._member, self._values, self._samples = member, values, samples
        self._views = views = [all_views[recipe] for recipe in member.recipes]
        self._embedding, self._points = views[-1].embedded
        n_intervals = min(member.n_intervals, *(max(1, len(view.centre) // 2) for view in views))
        intervals = [view.intervals(n_intervals, member.evenness) for view in views]
        blocks = [
            self._block(_interval_kernels(views, intervals, rows), self._points, rows)
            for rows in samples.blocks
        ]
        prior = weight_prior(len(views), n_intervals, member.spread, member.band_spread)
        self._variances = maximise(blocks, prior, samples.block_weight)
        weights = self._variances.weights.reshape(len(views), -1)
        #: For each view, the prior standard deviation of each channel's coefficient.
        self._scales = [np.sqrt(w @ each) for w, each in zip(weights, intervals, strict=True)]
        self._first, self.left_out = self._solve(
            self._scales, self._variances, self._points, samples.groups
        )

    def finish(self) -> Posterior:
        """Take the second step, which has seen every row and so gives no left-out residuals."""
        views, first = self._views, self._first
        trends = first.linear_part()
        if not self._member.follows_trend or trends.std() < 1e-6:
            return first
        factor = _TREND_SPREAD / trends.std()
        points = np.column_stack([self._points, factor * trends])
        # The intervals keep their proportions, and share one weight.
        total = sum(v.variances @ scale**2 for v, scale in zip(views, self._scales, strict=True))
        scales = [scale / np.sqrt(total) for scale in self._scales]
        blocks = []
        for rows in self._samples.blocks:
            scaled = np.hstack([v.centred[rows] * s for v, s in zip(views, scales, strict=True)])
            blocks.append(self._block(scaled @ scaled.T, points, rows))
        start = replace(self._variances, weights=np.array([total]))
        prior = weight_prior(1, 1, self._member.spread, self._member.band_spread)
        variances = maximise(blocks, prior, self._samples.block_weight, start)
        scales = [scale * np.sqrt(variances.weights[0]) for scale in scales]
        second = self._solve(scales, variances, points, None)[0]
        # Noise alone carries a new sample's trend this far past those of the training rows.
        margin = 2 * np.sqrt(np.mean(self.left_out**2))
        still_linear = np.cov(second.linear_part(), trends)[0, 1] / trends.var(ddof=1)
        curve = second.curve._replace(
            trend=Line.of((view, factor * vector) for view, vector in first.terms),
            landmark_trends=points[self._embedding.landmark_rows, -1],
            trend_range=(factor * (trends.min() - margin), factor * (trends.max() + margin)),
            slope_beyond=max(0.0, 1 - still_linear) / factor,
        )
        return second._replace(curve=curve)

    def _block(self, kernels: Floats, points: Floats, rows: Indices) -> Block:
        distances = cdist(points[rows], points[rows])
        return Block(kernels.reshape(-1, len(rows) ** 2), distances, self._values[rows])

    def _solve(
        self, scales: Sequence[Floats], variances: Variances, points: Floats, groups: Indices | None
    ) -> tuple[Posterior, Floats]:
        """The posterior mean is a ridge regression on explicit features, which suits any size."""
        landmark_rows = self._embedding.landmark_rows
        correlations = matern(cdist(points, points[landmark_rows]) * np.sqrt(5) / variances.length)
        among = correlations[landmark_rows] + 1e-10 * np.eye(len(landmark_rows))
        factor = cholesky(among / variances.curve, lower=True)
        edges = np.cumsum([len(scale) for scale in scales])
        features = np.full((len(points), edges[-1] + len(among) + 1), np.sqrt(CONSTANT))
        *linear_parts, curved_part = np.split(features[:, :-1], edges, axis=1)
        for columns, view, scale in zip(linear_parts, self._views, scales, strict=True):
            np.multiply(view.centred, scale, out=columns)
        curved_part[:] = solve_triangular(factor, correlations.T, lower=True, overwrite_b=True).T
        # A sample counts once, however often it was scanned.
        noise = np.sqrt(variances.noise * self._samples.n_repeats)
        features /= noise[:, None]
        coefficients, left_out = ridge(features, self._values / noise, groups)
        *linear, curved = np.split(coefficients[:-1], edges)
        terms = [
            (view, vector * scale)
            for view, vector, scale in zip(self._views, linear, scales, strict=True)
        ]
        curve = Curve(
            self._embedding,
            per_length=np.sqrt(5) / variances.length,
            dual=solve_triangular(factor.T, curved),
            trend=Line.of((view, np.zeros_like(vector)) for view, vector in terms),
            landmark_trends=np.zeros(len(landmark_rows)),
        )
        return Posterior(
            terms, float(coefficients[-1] * np.sqrt(CONSTANT)), curve
        ), left_out * noise


def _interval_kernels(views: Sequence[View], intervals: Sequence[Floats], rows: Indices) -> Floats:
    kernels = np.empty((len(views), len(intervals[0]), len(rows), len(rows)))
    for of_view, view, variances in zip(kernels, views, intervals, strict=True):
        centred = view.centred[rows]
        for kernel, interval in zip(of_view, variances, strict=True):
            channels = np.flatnonzero(interval)
            scaled = centred[:, channels] * np.sqrt(interval[channels])
            np.matmul(scaled, scaled.T, out=kernel)
    return kernels


def ridge(features: Floats, values: Floats, groups: Indices | None) -> tuple[Floats, Floats]:
    """Return the coefficients at unit penalty, and the exact leave-group-out residuals.

    It factorises whichever of rows and features are fewer, so the cost is linear in the other.
    Without ``groups`` the residuals are NaN, which halves that cost. ``features`` may be
    overwritten.
    """
    n, width = features.shape
    wide = n <= width
    gram = features @ features.T if wide else features.T @ features
    # Rounding in a huge Gram matrix must not outweigh the penalty.
    gram.flat[:: len(gram) + 1] += 1 + 1e-14 * np.trace(gram)
    factor = cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)
    if groups is None:
        solved = cho_solve((factor, True), values if wide else values @ features)
        return solved @ features if wide else solved, np.full(n, np.nan)
    # The residual maker is root @ root.T if wide, and the identity minus that otherwise.
    root = solve_triangular(
        factor, np.eye(n) if wide else features.T, lower=True, overwrite_b=True
    ).T
    projected = values @ root
    if wide:
        residuals = root @ projected
        coefficients = residuals @ features
    else:
        residuals = values - root @ projected
        coefficients = solve_triangular(factor.T, projected)

    left_out = np.empty(n)
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    for size in np.unique(sizes):
        alike = order[starts[sizes == size, None] + np.arange(size)]
        for rows in np.array_split(alike, min(len(alike), alike.size // _CHUNK_ROWS + 1)):
            picked = root[rows]
            maker = picked @ picked.swapaxes(1, 2)
            maker = maker if wide else np.eye(size) - maker
            left_out[rows] = np.linalg.solve(maker, residuals[rows][..., None])[..., 0]
    return coefficients, left_out
