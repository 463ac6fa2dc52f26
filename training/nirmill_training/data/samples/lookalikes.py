"""Finds repeat scans whatever their names: equal lab values, and nearly the same spectrum.

Rounded lab values are often equal by chance, and similar samples have similar spectra. So what
"nearly the same" means is measured on decoys: as many samples whose lab values are the next
closest. Where partners with equal values are no nearer than the decoys, nothing is linked. The
threshold is set as in the knockoff filter, so that only a stated share of the links is chance.
"""

from typing import NamedTuple

import numpy as np

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.estimators.spanning import principal_axes

# Few components see past the noise of a scan; many see past the differences between refills.
_COMPONENTS = (5, 12, 30)
_MOST_ROWS = 1000
# The share of links that may be chance. A false one costs a fold nothing, but miscounts samples.
_FALSE_CERTAIN, _FALSE_POSSIBLE = 0.1, 0.25
# A lone pair must be this much closer than a sample's nearest neighbour usually is.
_UNMISTAKABLE = 0.2
# Where this share of the samples has a repeat, the others' equal values are likely repeats too.
_HABIT_SHARE = 0.4
# Few lab values, or one that many samples share, are the levels of a design, as in blends.
_FEWEST_VALUES, _LEVEL_SHARE = 8, 0.25


class Lookalikes(NamedTuple):
    """(links, 2) pairs of rows: those that are one sample, and those that may be."""

    certain: Indices
    possible: Indices


class _Tie(NamedTuple):
    """Samples with equal lab values, and their decoys. A level of a design has no decoys."""

    rows: Indices
    decoys: Indices


_NO_PAIRS = np.empty((0, 2), dtype=np.intp)


def find_lookalikes(spectra: Floats, lab: Floats) -> Lookalikes:
    """Compare the rows of ``spectra`` (samples, channels) that have equal rows in ``lab``."""
    value_of = np.unique(np.nan_to_num(lab, nan=np.inf), axis=0, return_inverse=True)[1].ravel()
    if not value_of.any() or not (ties := _ties(value_of)):
        return Lookalikes(_NO_PAIRS, _NO_PAIRS)
    scores = _whitened(_unexplained(spectra, lab))
    spaces = [scores[:, :n] for n in _COMPONENTS]
    found = [_in_space(points, ties) for points in spaces]
    # The space in which most samples have a partner; of equals, the most selective.
    certain = max((it.certain for it in found), key=lambda it: (len(np.unique(it)), -len(it)))
    possible = max((it.possible for it in found), key=lambda it: len(np.unique(it)))
    # In few dimensions even a very close pair may be chance, so only the last space is certain.
    lone = [_pairs_within(_UNMISTAKABLE * _usual_gap(it, value_of), it, ties) for it in spaces]
    is_habit = len(np.unique(possible)) >= _HABIT_SHARE * len(lab)
    whole = [
        np.column_stack([tie.rows[:-1], tie.rows[1:]])
        for tie in ties
        # Several values are hardly ever all equal by chance, whatever the spectra say.
        if len(tie.decoys) and (is_habit or np.isfinite(lab[tie.rows[0]]).sum() > 1)
    ]
    return Lookalikes(np.vstack([certain, lone[-1]]), np.vstack([certain, *lone, possible, *whole]))


def _ties(value_of: Indices) -> list[_Tie]:
    order, sizes = np.argsort(value_of, kind="stable"), np.bincount(value_of)
    ties = []
    for size, end in zip(sizes.tolist(), np.cumsum(sizes).tolist(), strict=True):
        is_level = len(sizes) < _FEWEST_VALUES or size > _LEVEL_SHARE * len(order)
        # Blocks bound the work where thousands share a value.
        for start in range(end - size, end - 1, _MOST_ROWS):
            rows = order[start : min(end, start + _MOST_ROWS)]
            steps = np.arange(0 if is_level else len(rows) - 1)
            beside = np.column_stack([end + steps, end - size - 1 - steps]).ravel()
            ties.append(
                _Tie(rows, order[beside[(beside >= 0) & (beside < len(order))][: len(steps)]])
            )
    return ties


def _unexplained(spectra: Floats, lab: Floats) -> Floats:
    """Remove what goes with the lab values, which would set the decoys apart by itself."""
    design = np.column_stack([np.ones(len(lab)), np.nan_to_num(lab), np.isnan(lab)])
    return np.asarray(spectra - design @ (np.linalg.pinv(design) @ spectra))


def _whitened(centred: Floats) -> Floats:
    learnt = centred[:: len(centred) // _MOST_ROWS + 1]
    # With nearly as many components as samples, whitening makes all distances equal.
    axes, variances = principal_axes(learnt, min(_COMPONENTS[-1], max(2, len(learnt) // 4)))
    return np.asarray(centred @ (axes / np.sqrt(variances)))


def _in_space(points: Floats, ties: list[_Tie]) -> Lookalikes:
    ties = [tie for tie in ties if len(tie.decoys)]
    to_partner = np.concatenate([[], *(_apart(points, tie).min(axis=1) for tie in ties)])
    to_decoy = np.concatenate(
        [[], *(_distances(points[tie.rows], points[tie.decoys]).min(axis=1) for tie in ties)]
    )
    if radius := _radius(to_partner, to_decoy, _FALSE_CERTAIN):
        # Where repeats are far closer than the decoys, the room between would add only chance.
        radius = min(radius, 1.5 * float(np.quantile(to_partner[to_partner <= radius], 0.9)))
    wider = _radius(to_partner, to_decoy, _FALSE_POSSIBLE)
    return Lookalikes(_pairs_within(radius, points, ties), _pairs_within(wider, points, ties))


def _pairs_within(radius: float, points: Floats, ties: list[_Tie]) -> Indices:
    pairs = [tie.rows[np.argwhere(np.triu(_apart(points, tie) <= radius))] for tie in ties]
    return np.vstack([_NO_PAIRS, *pairs])


def _apart(points: Floats, tie: _Tie) -> Floats:
    distances = _distances(points[tie.rows], points[tie.rows])
    np.fill_diagonal(distances, np.inf)
    return distances


def _radius(to_partner: Floats, to_decoy: Floats, false_share: float) -> float:
    """Return the largest distance within which decoys are rare beside partners; else 0."""
    radii = np.sort(to_partner)
    # Two more, since each pair counts from both ends and one pair is no evidence.
    chance = 2 + np.searchsorted(np.sort(to_decoy), radii, side="right")
    return float(radii[chance <= false_share * np.arange(1, len(radii) + 1)].max(initial=0))


def _usual_gap(points: Floats, value_of: Indices) -> float:
    """Return the median distance from a sample to the nearest with another lab value."""
    asked = np.linspace(0, len(points) - 1, min(len(points), 100)).astype(np.intp)
    distances = _distances(points[asked], points)
    distances[value_of[asked, None] == value_of] = np.inf
    return float(np.median(distances.min(axis=1)))


def _distances(rows: Floats, others: Floats) -> Floats:
    squares = np.vecdot(rows, rows)[:, None] + np.vecdot(others, others) - 2 * rows @ others.T
    return np.asarray(np.sqrt(np.maximum(squares, 0)))
