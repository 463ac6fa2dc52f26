"""One Gaussian process of the blend."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.spatial.distance import cdist

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.estimators.gaussian_process.evidence import CONSTANT, Block, matern, maximise
from nirmill_training.estimators.gaussian_process.ridge import ridge
from nirmill_training.estimators.gaussian_process.views import View

# The likelihood's cost is cubic in a block's size; the posterior then uses every row.
_BLOCK_SAMPLES = 450
_MOST_BLOCKS = 3


@dataclass(frozen=True)
class Member:
    """
    Attributes
    ----------
    recipes : each gives a linear kernel per interval; the last gives the curved kernel too
    spread : the prior standard deviation of the intervals' log weights
    levelling : see `View.scales`
    """

    recipes: tuple[str, ...]
    n_intervals: int = 1
    spread: float = 2.5
    levelling: float = 0.0


@dataclass(frozen=True)
class Posterior:
    """A fitted member, for standardised values.

    Attributes
    ----------
    vectors : for each recipe, the coefficients of its centred view
    dual : the coefficients of the Matern correlations with the landmarks
    left_out : each row's residual had its group been left out
    """

    vectors: list[Floats]
    intercept: float
    length: float
    dual: Floats
    left_out: Floats


class Samples:
    """Which rows are repeats, and blocks of rows in which none are.

    Repeats share one lab error. A likelihood that saw them as independent would call the noise
    zero and fit every sample exactly, so variances are learnt from one scan of each at a time.
    """

    def __init__(self, values: Floats, groups: Indices, repeats: Indices, seed: int) -> None:
        self.groups = groups
        _, sample, sizes = np.unique(
            np.column_stack([repeats, values]), axis=0, return_inverse=True, return_counts=True
        )
        self.n_repeats = sizes[sample]
        rng = np.random.default_rng(seed)
        by_sample = np.lexsort((rng.random(len(values)), sample))
        starts = np.cumsum(sizes) - sizes
        if len(sizes) > _BLOCK_SAMPLES:
            n_blocks = -(-len(sizes) // _BLOCK_SAMPLES)
            parts = np.array_split(rng.permutation(by_sample[starts]), n_blocks)
            self.blocks, self.block_weight = parts[:_MOST_BLOCKS], 1.0
        else:
            draws = min(_MOST_BLOCKS, int(np.median(sizes)))
            self.blocks = [by_sample[starts + draw % sizes] for draw in range(draws)]
            self.block_weight = 1 / draws


def fit_member(
    member: Member, all_views: Mapping[str, View], values: Floats, samples: Samples
) -> Posterior:
    views = [all_views[recipe] for recipe in member.recipes]
    n_intervals = min(member.n_intervals, *(max(1, len(view.centre) // 2) for view in views))
    scales = [view.scales(n_intervals, member.levelling) for view in views]
    embedding, points = views[-1].embedded
    variances = maximise(
        [_block(views, scales, n_intervals, values, rows) for rows in samples.blocks],
        len(views),
        member.spread,
        samples.block_weight,
    )

    # The posterior mean is a ridge regression on explicit features, which scales to any size.
    for view, scale, weights in zip(
        views, scales, variances.weights.reshape(len(views), -1), strict=True
    ):
        for part, weight in zip(view.intervals(n_intervals), weights, strict=True):
            scale[part] *= np.sqrt(weight)
    per_length = np.sqrt(5) / variances.length
    among = matern(cdist(embedding.landmarks, embedding.landmarks) * per_length)
    factor = cholesky((among + 1e-10 * np.eye(len(among))) / variances.curve, lower=True)
    edges = np.cumsum([len(scale) for scale in scales])
    features = np.full((len(values), edges[-1] + len(among) + 1), np.sqrt(CONSTANT))
    *linear_parts, curved_part = np.split(features[:, :-1], edges, axis=1)
    for columns, view, scale in zip(linear_parts, views, scales, strict=True):
        np.multiply(view.centred, scale, out=columns)
    correlations = matern(cdist(points, embedding.landmarks) * per_length).T
    curved_part[:] = solve_triangular(factor, correlations, lower=True, overwrite_b=True).T
    # A sample counts once, however often it was scanned.
    noise = np.sqrt(variances.noise * samples.n_repeats)
    features /= noise[:, None]
    coefficients, left_out = ridge(features, values / noise, samples.groups)
    *linear, curved = np.split(coefficients[:-1], edges)
    return Posterior(
        vectors=[vector * scale for vector, scale in zip(linear, scales, strict=True)],
        intercept=float(coefficients[-1] * np.sqrt(CONSTANT)),
        length=variances.length,
        dual=solve_triangular(factor.T, curved),
        left_out=left_out * noise,
    )


def _block(
    views: Sequence[View], scales: Sequence[Floats], n_intervals: int, values: Floats, rows: Indices
) -> Block:
    kernels = np.empty((len(views), n_intervals, len(rows), len(rows)))
    for of_view, view, scale in zip(kernels, views, scales, strict=True):
        scaled = view.centred[rows] * scale
        for kernel, part in zip(of_view, view.intervals(n_intervals), strict=True):
            np.matmul(scaled[:, part], scaled[:, part].T, out=kernel)
    points = views[-1].embedded[1][rows]
    return Block(kernels.reshape(-1, len(rows) ** 2), cdist(points, points), values[rows])
