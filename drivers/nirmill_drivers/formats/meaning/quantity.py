"""Settles whether a file's values are absorbance, reflectance or something else.

In order: what the file states, the user's option, the one plain reading, else a question.

Absorption bands are peaks in absorbance and dips in reflectance. Each is compared with the line
between its two sides, so that a slope proves nothing. The bands can contradict what a file states,
but they prove a quantity only where a water band is in range.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from nirmill_drivers.arrays import Floats, Indices, median
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.hints import Hints
from nirmill_drivers.formats.meaning.block import Block, Clue, clue, few, some_scans
from nirmill_drivers.problems import Problem
from nirmill_drivers.spectra import Quantity

# Transmission through whole grain reaches 5.5; above this, less than a millionth of the light.
MOST_ABSORBANCE = 6.5
# A sample can be a little brighter than the white reference.
_MOST_FRACTION = 1.3
_MOST_DIM_FRACTION = 0.05
# Above this, a file that says "reflectance" or "transmittance" means percent.
_LEAST_STATED_PERCENT = 2.0
_PERCENT_RANGE = (10.0, 150.0)
# A file is mixed if more than this share of scans have dips, and as many have peaks. Fewer with
# dips are failed scans. Among a majority with dips, one with peaks is enough.
_LEAST_MIXED_SHARE = 0.1
_PERCENT_OF = {
    Quantity.REFLECTANCE: Quantity.REFLECTANCE_PERCENT,
    Quantity.TRANSMITTANCE: Quantity.TRANSMITTANCE_PERCENT,
}
_LIGHT = {*_PERCENT_OF, *_PERCENT_OF.values()}
_PEAKS, _DIPS = "its bands are peaks", "its bands are dips"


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


class _Typical(NamedTuple):
    """The low level, high level and shape of the median scan, so that bad scans do not count."""

    low: float
    high: float
    shape: Shape = Shape.NONE
    has_water: bool = False
    is_shapeless: bool = True
    is_mixed: bool = False

    @property
    def is_positive(self) -> bool:
        return self.high > 0 and self.low > -0.02 * self.high

    @property
    def fit_fractions(self) -> bool:
        return self.is_positive and self.high <= _MOST_FRACTION

    @property
    def fit_percent(self) -> bool:
        return self.is_positive and _PERCENT_RANGE[0] <= self.high <= _PERCENT_RANGE[1]


def settle_quantity(block: Block, wavelengths_nm: Floats, hints: Hints) -> tuple[Quantity, str]:
    """Return the quantity and the reason. ``wavelengths_nm`` is in the block's own order."""
    values = _typical_scan(block.values, wavelengths_nm)
    # Where absorbance is expected, a scan on another scale is left to the model's guards.
    if (hints.quantity or hints.usual_quantity) is not Quantity.ABSORBANCE or block.label:
        _require_one_scale(block)
    stated = Clue(block.quantity, "the file") if block.quantity else block.label
    doubt = _contradiction(stated.quantity, values) if stated else ""
    if stated and not doubt:
        return _in_its_scale(stated.quantity, values, f"{stated.place} says so")
    if hints.quantity:
        return _in_its_scale(hints.quantity, values, "as given")
    if stated is None:
        return _by_values(values, block.mention, hints.usual_quantity)
    if block.quantity and not values.fit_percent:
        reason = f"the file says so, BUT {doubt}; {option('quantity')} overrides it"
        return _in_its_scale(stated.quantity, values, reason)
    raise _ask_for_quantity(
        Problem(
            "quantity_contradicted",
            "{place} says {quantity}, but {doubt}",
            place=stated.place,
            quantity=stated.quantity,
            doubt=doubt,
        )
    )


def _typical_scan(all_values: Floats, wavelengths_nm: Floats) -> _Typical:
    nm, order = np.unique(wavelengths_nm, return_index=True)
    scans = some_scans(all_values)[:, order]
    is_known = np.isfinite(scans)
    # Blank ends are common; a scan with further holes is left out.
    channels = is_known.sum(axis=0) >= 0.8 * is_known.sum(axis=0).max()
    if not (is_whole := is_known[:, channels].all(axis=1)).any():
        low, high = np.quantile(np.append(scans[is_known], 0), [0.05, 0.95], method="nearest")
        return _Typical(low, high)
    nm, scans = nm[channels], scans[is_whole][:, channels]
    ranked, margin, typical = np.sort(scans, axis=1), len(nm) // 20, (len(scans) - 1) // 2
    low, high = (float(np.sort(ranked[:, at])[typical]) for at in (margin, -1 - margin))
    found = shapes(nm, scans)
    peaks, dips = np.mean(found == Shape.PEAKS), np.mean(found == Shape.DIPS)
    is_mixed = min(peaks, dips) > _LEAST_MIXED_SHARE or (peaks > 0 and dips > 0.5)
    shape = Shape(int(median(found)))
    return _Typical(low, high, shape, _shows_water(nm), _is_shapeless(scans), bool(is_mixed))


def _require_one_scale(block: Block) -> None:
    """Refuse fractions among percentages, and raw counts among either."""
    probes = np.abs(block.values[:, :: block.values.shape[1] // 15 + 1])
    is_known = np.isfinite(probes)
    levels = np.where(is_known, probes, 0).sum(axis=1) / is_known.sum(axis=1)
    is_large, is_small = levels > MOST_ABSORBANCE, levels <= _MOST_FRACTION
    is_raw = levels > _PERCENT_RANGE[1]
    if is_raw.any() and (levels < 0.1 * _PERCENT_RANGE[1]).any():
        is_odd, what = is_raw, "raw counts among finished spectra"
    elif is_large.any() and (is_small & (levels > median(levels[is_large]) / 400)).any():
        # Scans much darker than a hundredth of the rest are failed ones, not fractions.
        is_odd, what = is_large, "percentages, while other scans hold fractions or absorbance"
    else:
        return
    odd = few([block.samples[row] for row in np.flatnonzero(is_odd).tolist()])
    raise InputError(
        "mixed_scales",
        "its scans are not on one scale: {odd} hold {what}; correct those scans, or save each "
        "kind as a file of its own, since {quantity_option} applies to a whole file",
        odd=odd,
        what=what,
        quantity_option=option("quantity"),
    )


def _contradiction(stated: Quantity, values: _Typical) -> str:
    """Return what speaks against a file's own statement, if anything does."""
    if stated in _LIGHT:
        if stated is Quantity.REFLECTANCE_PERCENT and values.fit_fractions:
            return f"its values reach only {values.high:.3g}"
        is_absorbance = values.shape is Shape.PEAKS and values.high <= MOST_ABSORBANCE
        return f"{_PEAKS}, as in absorbance" if is_absorbance else ""
    if stated is Quantity.ABSORBANCE and values.fit_percent:
        return f"its values reach {values.high:.3g}, as percentages do"
    is_reflectance = values.shape is Shape.DIPS and values.fit_fractions
    return f"{_DIPS}, as in reflectance" if is_reflectance else ""


def _in_its_scale(quantity: Quantity, values: _Typical, reason: str) -> tuple[Quantity, str]:
    """Choose fractions or percent by size, since "transmittance" is said of both."""
    if quantity in _LIGHT and values.high > 2 * _PERCENT_RANGE[1]:
        raise InputError(
            "values_too_large",
            "its values reach {high:.3g}, too much for {quantity}; "
            "export fractions or percentages in place of raw or scaled counts",
            high=values.high,
            quantity=quantity,
        )
    is_percent = values.high > _LEAST_STATED_PERCENT
    return _PERCENT_OF.get(quantity, quantity) if is_percent else quantity, reason


def _by_values(
    values: _Typical, mention: Clue | None, usual: Quantity | None
) -> tuple[Quantity, str]:
    """Infer the quantity of a file that states none, or ask."""
    if values.is_mixed and values.is_positive:
        raise _ask_for_quantity(
            Problem(
                "peaks_and_dips",
                "the bands are peaks in some scans and dips in others; split the file",
            )
        )
    if usual is Quantity.KUBELKA_MUNK and values.shape >= 0 and values.high < _PERCENT_RANGE[0]:
        return usual, "as in the model's training"
    if values.fit_fractions:
        # Between 0 and 1, size cannot tell absorbance from reflectance.
        trained_on = (
            None if usual is Quantity.REFLECTANCE_PERCENT else clue(usual, "the model's training")
        )
        return _by_bands(values, mention or trained_on, is_mentioned=mention is not None)
    light = next((it for it in (mention and mention.quantity, usual) if it in _LIGHT), None)
    size = f"its values run from {values.low:.3g} to {values.high:.3g}"
    # Whole grain lets through about one percent, so a few units could be either.
    may_be_percent = (
        values.is_positive and values.shape < Shape.PEAKS and values.high <= _PERCENT_RANGE[1]
    )
    is_expected = light in _PERCENT_OF.values() and (
        values.high > MOST_ABSORBANCE or values.shape < 0
    )
    if may_be_percent and (values.fit_percent or is_expected):
        return _in_its_scale(
            light or Quantity.REFLECTANCE, values._replace(high=_PERCENT_RANGE[0]), size
        )
    is_unclear = values.shape is Shape.DIPS or (
        usual is Quantity.TRANSMITTANCE_PERCENT and not values.shape
    )
    most = _PERCENT_RANGE[0] if usual is Quantity.ABSORBANCE else MOST_ABSORBANCE
    if values.high <= most and not (may_be_percent and is_unclear):
        return Quantity.ABSORBANCE, size
    could_be = "raw counts" if values.high > _PERCENT_RANGE[1] else "absorbance or percentages"
    raise _ask_for_quantity(
        Problem(
            "quantity_unstated",
            "it does not say what it holds, and {size}, which could be {could_be}",
            size=size,
            could_be=could_be,
        )
    )


def _by_bands(values: _Typical, hint: Clue | None, is_mentioned: bool) -> tuple[Quantity, str]:
    """Tell absorbance from reflectance where the values lie between 0 and 1."""
    # Little light comes through whole grain, while no sample absorbs so little at all wavelengths.
    is_dim = values.high < _MOST_DIM_FRACTION and values.low > values.high / 4
    has_peaks = values.has_water and values.shape > 0
    if values.shape is Shape.PEAKS or (has_peaks and not (hint or is_dim)):
        return Quantity.ABSORBANCE, _PEAKS
    if hint is None and values.shape is Shape.DIPS:
        return Quantity.REFLECTANCE, _DIPS
    if hint is None and values.is_shapeless and values.shape >= 0 and not is_dim:
        return Quantity.ABSORBANCE, "taken as written: there are no bands to judge by"
    if hint is None or (hint.quantity is Quantity.TRANSMITTANCE_PERCENT and values.shape >= 0):
        raise _ask_for_quantity(
            Problem(
                "no_telling_band",
                "its values, between 0 and 1, could be reflectance or absorbance, and no water "
                "band shows which",
            )
        )
    # A station reads single scans of any kind, so slight peaks do not overrule a model's training.
    is_contradicted = (
        is_mentioned and has_peaks if hint.quantity in _LIGHT else values.shape is Shape.DIPS
    )
    if is_contradicted:
        raise _ask_for_quantity(
            Problem(
                "quantity_hint_contradicted",
                "{place} suggests {quantity}, but {bands}",
                place=hint.place,
                quantity=hint.quantity,
                bands=_PEAKS if has_peaks else _DIPS,
            )
        )
    return hint.quantity, f"as in {hint.place}"


def _ask_for_quantity(cause: str) -> InputError:
    return InputError(
        "quantity_unclear",
        "{cause}; say what the values are with {quantity_option} ({quantity})",
        cause=cause,
        quantity_option=option("quantity"),
        quantity=", ".join(Quantity),
    )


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


def _shows_water(wavelengths_nm: Floats) -> bool:
    """Whether the range holds a water band with both its sides. No other band proves anything."""
    low, high = wavelengths_nm[[0, -1]]
    return any(low <= it.left[1] and high >= it.right[1] for it in _FEATURES if it.weight == _WATER)


def _is_shapeless(scans: Floats) -> bool:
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
