"""PLS1 for many problems at once, and its held-out errors on many sets of channels.

PLS1 is the Lanczos process on X'X started from X'y (Phatak and de Hoog, J. Chemometrics 16:361).
In that form a component costs one product with X'X and one orthogonalisation, and nothing is
deflated, so thousands of small problems run as a few large ``matmul`` calls. One pass gives every
component count.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nirmill_drivers.arrays import Floats, Indices, Split

# A pivot this far below the largest is rounding: the data hold no further component.
_EXHAUSTED = 1e-13
_TINY = 1e-300
# Each batch should stay in the processor's cache.
_BATCH_BYTES = 4 << 20
# After this many held-out rows, each target keeps this share of all the combinations.
_PRUNING = ((25, 0.15), (50, 0.07), (100, 0.03))
_LEAST_KEPT = 30


class Components(NamedTuple):
    """A fitted batch of problems.

    Attributes
    ----------
    weights : (..., components, channels), orthonormal
    mixing : (..., components, components); row ``a`` combines the weights into the regression
        vector with ``a + 1`` components
    """

    weights: Floats
    mixing: Floats


def fit_components(
    times_gram: Callable[[Floats], Floats], covariance: Floats, n_components: int
) -> Components:
    """Fit centred, unscaled PLS1. Components that the data cannot hold repeat the last that can.

    Parameters
    ----------
    times_gram : maps (..., channels) vectors to their products with each problem's X'X
    covariance : (..., channels), each problem's X'y
    """
    *batch, channels = covariance.shape
    # Components come first in memory, so that each step reads and writes one contiguous block.
    by_component = np.empty((n_components, *batch, channels))
    weights = np.moveaxis(by_component, 0, -2)
    # Each row of the projected X'X: the entry left of the diagonal, and that on it.
    bands = np.empty((n_components, *batch, 2))
    lengths, diagonal = bands[..., 0], bands[..., 1]
    vector = covariance
    for a, weight in enumerate(by_component):
        lengths[a] = np.sqrt(np.vecdot(vector, vector))
        np.multiply(vector, 1 / (lengths[a, ..., None] + _TINY), out=weight)
        vector = times_gram(weight)
        diagonal[a] = np.vecdot(vector, weight)
        if a + 1 == n_components:
            break
        known = weights[..., : a + 1, :]
        vector -= _combined(bands[a], known[..., -2:, :]) if a else bands[0, ..., 1:] * weight
        # The three-term recurrence alone loses orthogonality, and is 20% off at ten components.
        vector -= _combined((known @ vector[..., None])[..., 0], known)
    return Components(weights, _solve_tridiagonal(diagonal, lengths))


def _combined(amounts: Floats, vectors: Floats) -> Floats:
    """Sum (..., n, channels) vectors, each times its own of the (..., n) amounts."""
    return (amounts[..., None, :] @ vectors)[..., 0, :]


def _solve_tridiagonal(diagonal: Floats, lengths: Floats) -> Floats:
    """Solve every leading block of the projected normal equations, by one LDL' factorisation."""
    n_components, pivots = len(diagonal), diagonal.copy()
    # A pivot of zero spoils those after it, which are all discarded below.
    with np.errstate(all="ignore"):
        for a in range(1, n_components):
            pivots[a] -= lengths[a] / pivots[a - 1] * lengths[a]
    floor = _EXHAUSTED * diagonal.max(axis=0)
    is_real = pivots > floor
    is_real[1:] &= lengths[1:] > floor
    pivots[~np.logical_and.accumulate(is_real)] = np.inf
    # The rows of L's inverse, each then scaled to what its component adds to the solution.
    steps = np.zeros((n_components, *diagonal.shape))
    steps[range(n_components), range(n_components)] = 1
    for a in range(1, n_components):
        steps[a, :a] = steps[a - 1, :a] * (-lengths[a] / pivots[a - 1])
    steps *= (lengths[0] * steps[:, 0] / pivots)[:, None]
    # This is faster than `cumsum` along the first axis.
    for a in range(1, n_components):
        steps[a] += steps[a - 1]
    return np.ascontiguousarray(np.moveaxis(steps, (0, 1), (-2, -1)))


def fit_pls(X: Floats, y: Floats, n_components: int) -> tuple[Floats, float, Floats]:
    """Return one model's regression vector, intercept and (channels, components) weights."""
    centre = X.mean(axis=0)
    centred = X - centre
    weights, mixing = fit_components(
        lambda vector: (vector @ centred.T) @ centred, (y - y.mean()) @ centred, n_components
    )
    coefficients = mixing[-1] @ weights
    return coefficients, float(y.mean() - centre @ coefficients), weights.T


def squared_errors(
    X: Floats,
    Y: Floats,
    splits: Sequence[Split],
    n_intervals: int,
    combinations: Indices,
    n_components: int,
) -> Floats:
    """Sum the held-out squared errors, as (combinations, targets, components).

    Each row of ``combinations`` names the intervals, out of ``n_intervals``, of one model.
    """
    blocks = _blocks(X - X.mean(axis=0), n_intervals)
    width = combinations.shape[1] * blocks.shape[2]
    # X'X pays only where many models share its blocks and it is smaller than X.
    if combinations.shape[1] == 1 or len(X) < width:
        return _through_rows(blocks, Y, splits, combinations, n_components)
    errors = [_through_gram(blocks, Y, split, combinations, n_components) for split in splits]
    return np.asarray(np.sum(errors, axis=0))


def pruned_errors(
    X: Floats,
    Y: Floats,
    splits: Sequence[Split],
    n_intervals: int,
    combinations: Indices,
    n_components: int,
) -> Floats:
    """As `squared_errors`, by successive halving. A combination that was dropped has infinity."""
    errors = np.zeros((len(combinations), Y.shape[1], n_components))
    alive, n_done = np.arange(len(combinations)), 0
    rows_seen = np.cumsum([len(test) for _, test in splits])
    for n_rows, share in (*_PRUNING, (rows_seen[-1], 1.0)):
        n_folds = min(int(np.searchsorted(rows_seen, n_rows)) + 1, len(splits))
        if folds := splits[n_done:n_folds]:
            errors[alive] += squared_errors(
                X, Y, folds, n_intervals, combinations[alive], n_components
            )
        n_done = n_folds
        if n_done == len(splits):
            break
        n_kept = max(_LEAST_KEPT, int(share * len(combinations)))
        best = alive[np.unique(errors[alive].min(axis=2).argsort(axis=0)[:n_kept])]
        errors[np.setdiff1d(alive, best)], alive = np.inf, best
    return errors


def _blocks(X: Floats, n_intervals: int) -> Floats:
    """Return (scans, intervals, width). Narrow intervals get a zero channel, which PLS ignores."""
    parts = np.array_split(X, n_intervals, axis=1)
    blocks = np.zeros((len(X), n_intervals, parts[0].shape[1]))
    for interval, part in enumerate(parts):
        blocks[:, interval, : part.shape[1]] = part
    return blocks


def _batches(combinations: Indices, floats_each: int) -> list[Indices]:
    size = max(1, _BATCH_BYTES // (8 * floats_each))
    return [combinations[start : start + size] for start in range(0, len(combinations), size)]


def _through_gram(
    blocks: Floats, Y: Floats, split: Split, combinations: Indices, n_components: int
) -> Floats:
    """Run one fold. Each combination's X'X is put together from blocks of the whole one."""
    train, test = split
    _, n_intervals, block_width = blocks.shape
    flat = blocks.reshape(len(blocks), -1)
    centre, mean = flat[train].mean(axis=0), Y[train].mean(axis=0)
    centred = flat[train] - centre
    gram_pieces = (centred.T @ centred).reshape(-1, block_width)
    covariance = centred.T @ (Y[train] - mean)
    unseen, wanted = np.ascontiguousarray((flat[test] - centre).T), (Y[test] - mean).T[:, None]
    width = combinations.shape[1] * block_width
    floats_each = width * (width + len(test) + Y.shape[1] * n_components)
    errors = []
    for batch in _batches(combinations, floats_each):
        channels = (batch[..., None] * block_width + np.arange(block_width)).reshape(-1, width)
        pieces = channels[..., None] * n_intervals + batch[:, None]
        gram = gram_pieces.take(pieces, axis=0).reshape(-1, width, width)
        start = np.ascontiguousarray(covariance[channels].swapaxes(1, 2))
        # X'X is symmetric, and BLAS is faster with the transposed form.
        weights, mixing = fit_components(gram.mT.__rmatmul__, start, n_components)
        scores = weights.reshape(len(batch), -1, width) @ unseen[channels]
        miss = mixing @ scores.reshape(*mixing.shape[:-1], -1) - wanted
        errors.append(np.vecdot(miss, miss))
    return np.concatenate(errors)


def _through_rows(
    blocks: Floats, Y: Floats, splits: Sequence[Split], combinations: Indices, n_components: int
) -> Floats:
    """Run all folds side by side without forming X'X: a fold is a weight on each row."""
    n_scans, n_targets = Y.shape
    in_train, in_test = (
        np.repeat(
            [np.bincount(split[side], minlength=n_scans) for split in splits], n_targets, 0
        ).astype(float)
        for side in (0, 1)
    )
    share = in_train / in_train.sum(axis=1, keepdims=True)

    def centre(rows: Floats) -> Floats:
        rows -= np.vecdot(rows, share)[..., None]
        return rows

    wanted = centre(np.tile(Y.T, (len(splits), 1)))
    # Only a fold's held-out rows are scored; shorter folds are padded with rows that count zero.
    held_out = np.argsort(in_test == 0, axis=1, kind="stable")[:, : (in_test > 0).sum(1).max()]
    problems = np.arange(len(wanted))[:, None]

    def batch_errors(batch: Indices) -> Floats:
        rows = np.ascontiguousarray(
            blocks[:, batch].reshape(n_scans, len(batch), -1).swapaxes(0, 1)
        )
        scores = []

        def times_gram(vectors: Floats) -> Floats:
            score = centre(vectors @ rows.swapaxes(1, 2))
            scores.append(score[:, problems, held_out])
            return np.asarray((score * in_train) @ rows)

        fitted = fit_components(times_gram, (wanted * in_train) @ rows, n_components)
        miss = fitted.mixing @ np.stack(scores, axis=2) - wanted[problems, held_out][:, None]
        errors = np.vecdot(miss * miss, in_test[problems, held_out][:, None])
        return np.asarray(errors.reshape(len(batch), len(splits), n_targets, -1).sum(axis=1))

    width = combinations.shape[1] * blocks.shape[2]
    floats_each = width * (n_scans + len(wanted) * n_components)
    return np.concatenate([batch_errors(batch) for batch in _batches(combinations, floats_each)])
