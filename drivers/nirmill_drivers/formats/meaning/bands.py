"""Tells absorbance from reflectance by shape: absorption bands are peaks in one, dips in the other.

Each band is compared with the line between its two sides, so that a slope proves nothing.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from nirmill_drivers.arrays import Floats, Indices, median


class Shape(IntEnum):
    DIPS = -2
    SLIGHT_DIPS = -1
    NONE = 0
    SLIGHT_PEAKS = 1
    PEAKS = 2


class _Feature(NamedTuple):
    """A band, or with a negative weight a window between bands. All places are in nm.

    ``left`` and ``right`` each have two places to compare the centre with: the best one, and the
    nearest to the centre that will do where the axis is short.
    """

    left: tuple[float, float]
    centre: float
    right: tuple[float, float]
    weight: int


# The weight of a water band, which also marks a feature as one.
_WATER = 2
_FEATURES = (
    _Feature((400, 480), 800, (0, 0), -1),  # pigments absorb blue light; only the slope shows it
    _Feature((935, 955), 985, (1045, 1020), 1),  # O-H, second overtone
    _Feature((985, 1010), 1100, (1200, 1180), -1),
    _Feature((1110, 1140), 1200, (1290, 1260), 1),  # C-H, second overtone
    _Feature((1200, 1220), 1310, (1450, 1420), -1),
    _Feature((1310, 1375), 1450, (1640, 1520), _WATER),
    _Feature((1730, 1770), 1855, (1935, 1920), -1),
    _Feature((1855, 1880), 1935, (2010, 1980), _WATER),
    _Feature((2010, 2030), 2100, (2225, 2150), 1),  # starch and protein
    _Feature((2225, 2245), 2305, (2400, 2380), 1),  # C-H combinations
    _Feature((2600, 2700), 2970, (3800, 3600), 1),  # O-H stretch, in the mid infrared
)
_HALF_WINDOW_NM = 8
# A feature counts if it is this many times the noise, and this share of the scan's whole span.
_NOISE_FACTOR, _LEAST_SHARE = 4, 0.005
_LEAST_EDGE_SHARE, _LEAST_STEP_SHARE = 0.1, 0.3
# A shape is plain if a water band shows it, and the features agree by this weight and share.
_PLAIN_WEIGHT, _PLAIN_SHARE = 3, 0.6
_LEAST_POINTS, _A_FEW_POINTS = 8, 10


def shapes(wavelengths_nm: Floats, scans: Floats) -> Indices:
    """Return the `Shape` of each of (scans, channels), on an ascending axis."""
    net, total, water = np.zeros((3, len(scans)))
    if len(wavelengths_nm) >= _LEAST_POINTS:
        least = np.maximum(_NOISE_FACTOR * _noise(scans), _LEAST_SHARE * np.ptp(scans, axis=1))
        for feature in _FEATURES:
            height = _height(feature, wavelengths_nm, scans)
            vote = np.sign(height) * (np.abs(height) > least) * feature.weight
            net, total = net + vote, total + np.abs(vote)
            water = water + vote * (feature.weight == _WATER)
        net = np.where(total == 0, _water_step(wavelengths_nm, scans), net)
    is_plain = (net * water > 0) & (np.abs(net) >= np.maximum(_PLAIN_WEIGHT, _PLAIN_SHARE * total))
    result: Indices = (np.sign(net) * (1 + is_plain)).astype(np.intp)
    return result


def shows_water(wavelengths_nm: Floats) -> bool:
    """Whether the range holds a water band with both its sides. No other band proves anything."""
    low, high = wavelengths_nm[[0, -1]]
    return any(low <= it.left[1] and high >= it.right[1] for it in _FEATURES if it.weight == _WATER)


def is_shapeless(scans: Floats) -> bool:
    """Whether the scans are no more than a few points, a straight line or noise."""
    if scans.shape[1] <= _A_FEW_POINTS:
        return True
    mean = scans[:, 1:-1].mean(axis=0, keepdims=True)
    bend = np.std(mean - np.linspace(mean[0, 0], mean[0, -1], mean.shape[1]))
    return bool(bend <= max(_noise(mean)[0], 1e-5) * 2)


def _water_step(nm: Floats, scans: Floats) -> Floats:
    """Return 1 where the values step up at the water band, as absorbance does, and -1 where down.

    This shows even on an axis that is too coarse or too short for the bands themselves.
    """
    before, after = scans[:, (nm >= 850) & (nm <= 1410)], scans[:, (nm >= 1430) & (nm <= 2500)]
    if not before.size or not after.size:
        return np.zeros(len(scans))
    step = after.mean(axis=1) - before.mean(axis=1)
    scatter = _noise(scans) * np.sqrt(1 / before.shape[1] + 1 / after.shape[1])
    least = np.maximum(_NOISE_FACTOR * scatter, _LEAST_STEP_SHARE * np.ptp(scans, axis=1))
    return np.asarray(np.sign(step) * (np.abs(step) > least))


def _height(feature: _Feature, nm: Floats, scans: Floats) -> Floats:
    """Return how far the centre stands above its sides; zero where the axis does not reach."""
    left, right = max(feature.left[0], nm[0]), min(feature.right[0], nm[-1])
    if left > feature.left[1] or right < feature.right[1] or feature.centre > nm[-1]:
        return np.zeros(len(scans))
    start = _level(left, nm, scans)
    rise = height = _level(feature.centre, nm, scans) - start
    if right:
        height = rise - (_level(right, nm, scans) - start) * (feature.centre - left) / (
            right - left
        )
    # A water band starts with a high edge. Dry chemicals have a mere gap between other bands here.
    if feature.weight == _WATER:
        is_edge = rise * np.sign(height) > _LEAST_EDGE_SHARE * np.ptp(scans, axis=1)
        height = np.where(is_edge, height, 0)
    return np.nan_to_num(height)


def _level(place: float, nm: Floats, scans: Floats) -> Floats:
    """Return the value at ``place``, from a line through the points about it."""
    near = np.flatnonzero(np.abs(nm - place) <= _HALF_WINDOW_NM)
    after = int(np.clip(np.searchsorted(nm, place), 1, len(nm) - 1))
    if not near.size and nm[after] - nm[after - 1] > 8 * _HALF_WINDOW_NM:
        return np.full(len(scans), np.nan)
    near = np.array(sorted({*near.tolist(), after - 1, after}))
    offsets = nm[near] - nm[near].mean()
    weights = 1 / len(near) + offsets * (place - nm[near].mean()) / (offsets @ offsets)
    level: Floats = scans[:, near] @ weights
    return level


def _noise(scans: Floats) -> Floats:
    # For white noise, the median size of a second difference is 1.65 standard deviations.
    noise: Floats = median(np.abs(np.diff(scans, 2, axis=1)), axis=1) / 1.65
    return noise
