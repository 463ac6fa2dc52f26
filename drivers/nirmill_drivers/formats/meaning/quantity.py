"""Settles whether a file's values are absorbance, reflectance or something else.

In order: what the file states, the user's option, the one plain reading, else a question. The bands
can veto a statement. They prove something only where a water band is in range.
"""

from typing import NamedTuple

import numpy as np

from nirmill_drivers.arrays import Floats, median
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.hints import Hints
from nirmill_drivers.formats.meaning.bands import Shape, is_shapeless, shapes, shows_water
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
    return _Typical(low, high, shape, shows_water(nm), is_shapeless(scans), bool(is_mixed))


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
