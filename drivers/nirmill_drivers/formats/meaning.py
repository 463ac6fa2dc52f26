"""Settles what a file's numbers are: nm or cm-1, absorbance or something else.

What the file states comes first, then the user's flag, then the model's habit, then the numbers.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.hints import Hints
from nirmill_drivers.spectra import AxisUnit, Quantity, Spectra

#: Every axis that is read, in nm or cm-1, lies within these numbers.
AXIS_RANGE = (150.0, 30_000.0)

# Transmission through whole grain reaches 5.5; above this, less than a millionth of the light.
_MOST_ABSORBANCE = 6.5
_MOST_FRACTION = 2.0
_PERCENT_RANGE = (10.0, 150.0)
_MOST_NIR_NM = 2800.0
_PERCENT = {
    Quantity.REFLECTANCE: Quantity.REFLECTANCE_PERCENT,
    Quantity.TRANSMITTANCE: Quantity.TRANSMITTANCE_PERCENT,
}
_QUANTITY_WORDS = {
    r"absorban|absorption|extin[ck]tion|log.{0,4}1 ?/ ?[rt]|\babs\b": Quantity.ABSORBANCE,
    r"kubelka": Quantity.KUBELKA_MUNK,
    r"% ?r\b|\br ?\(?%|refl.*(%|percent)|(%|percent).?refl": Quantity.REFLECTANCE_PERCENT,
    r"% ?t\b|\bt ?\(?%|transm.*(%|percent)|(%|percent).?transm": Quantity.TRANSMITTANCE_PERCENT,
    r"reflectan|refle(ct|x)ion|\brefl\b": Quantity.REFLECTANCE,
    r"transmittan|transmission": Quantity.TRANSMITTANCE,
}
_UNIT_WORDS = {
    r"cm\W{0,3}[1¹]|/ ?cm|wave.?n(um|o)|wellenzahl|\bwn\b": AxisUnit.WAVENUMBER,
    r"(?<![a-z])nm\b|nanomet": AxisUnit.NM,
}
_MICROMETRES = re.compile(r"(?<![a-z])[uµμ]m\b|micro(n|met)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Block:
    """Scans as a reader found them; ``unit`` and ``quantity`` are None where the file is silent."""

    values: Floats
    axis: Floats
    samples: Sequence[str]
    unit: AxisUnit | None = None
    quantity: Quantity | None = None
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)


def quantity_named(label: str) -> Quantity | None:
    text = label.casefold().replace("_", " ")
    return next((found for words, found in _QUANTITY_WORDS.items() if re.search(words, text)), None)


def unit_named(label: str) -> tuple[AxisUnit | None, float]:
    """Return the unit that a label names, and the factor that brings its numbers to that unit."""
    text = label.casefold().replace("_", " ")
    if _MICROMETRES.search(text):
        return AxisUnit.NM, 1000.0
    return next((unit for words, unit in _UNIT_WORDS.items() if re.search(words, text)), None), 1.0


def raman_error(origin: object) -> InputError:
    return InputError(f"{origin}: this is a Raman spectrum, not absorbance; use a NIR scan")


def settle(block: Block, hints: Hints, origin: str) -> Spectra:
    """Give a block its unit and quantity, or say which flag would."""
    if block.axis.size < 2 or not len(block.samples):
        raise InputError(f"{origin}: there are no spectra in it; export it again")
    if not (np.isfinite(block.axis) & (block.axis > 0)).all():
        raise InputError(f"{origin}: the axis must hold positive numbers; export the file again")
    try:
        unit = block.unit or hints.axis or _likely_unit(block.axis, hints.usual_unit)
        quantity = _quantity(block, hints)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    return Spectra(block.values, block.axis, block.samples, unit, quantity, block.columns, origin)


def _likely_unit(axis: Floats, usual: AxisUnit | None) -> AxisUnit:
    low, high = axis.min(), axis.max()
    if high <= _MOST_NIR_NM:
        return AxisUnit.NM
    if low >= 3000:
        return AxisUnit.WAVENUMBER
    # An interferometer samples evenly in cm-1, and that still shows once the axis is in nm.
    if _is_even(1 / axis) and not _is_even(axis):
        return AxisUnit.NM
    if _is_even(axis) and high >= 3500:
        return AxisUnit.WAVENUMBER
    if usual is None:
        raise InputError(
            f"an axis of {low:g} to {high:g} could be nm or cm-1; say which with --axis"
        )
    return usual


def _is_even(axis: Floats) -> bool:
    steps = np.diff(np.sort(axis))
    return bool(np.mean(np.abs(steps - np.median(steps)) <= 0.05 * np.median(steps)) > 0.9)


def _quantity(block: Block, hints: Hints) -> Quantity:
    low, high = _levels(block.values)
    in_percent = low > -2 and _PERCENT_RANGE[0] <= high <= _PERCENT_RANGE[1]
    if block.quantity is Quantity.ABSORBANCE and in_percent and hints.quantity is None:
        raise InputError(
            f"it says absorbance, but its values reach {high:.3g}, as percentages do; "
            "say what they are with --quantity, such as --quantity reflectance-percent"
        )
    mislabelled = block.quantity is Quantity.ABSORBANCE and in_percent
    if stated := (None if mislabelled else block.quantity) or hints.quantity:
        # Files and people say "transmittance" for fractions and percentages alike.
        return _PERCENT.get(stated, stated) if high > _MOST_FRACTION else stated
    usual = hints.usual_quantity
    if usual is not None and _fits(usual, low, high):
        return usual
    if in_percent:
        return Quantity.REFLECTANCE_PERCENT
    # Whole grain lets through well under one percent, so such numbers could be either.
    if high <= _MOST_ABSORBANCE and usual is not Quantity.TRANSMITTANCE_PERCENT:
        return Quantity.ABSORBANCE
    could_be = "raw counts" if high > _PERCENT_RANGE[1] else "absorbance or percentages"
    raise InputError(
        f"it does not say what its values are, and at up to {high:.3g} they could be {could_be}; "
        f"export absorbance, or say what they are with --quantity ({', '.join(Quantity)})"
    )


def _fits(quantity: Quantity, low: float, high: float) -> bool:
    if quantity in _PERCENT:
        return low > 0 and high <= 1.3
    if quantity in _PERCENT.values():
        return low > -2 and _MOST_ABSORBANCE < high <= _PERCENT_RANGE[1]
    if quantity is Quantity.KUBELKA_MUNK:
        return low >= 0 and high < _PERCENT_RANGE[0]
    return high < _PERCENT_RANGE[0]


def _levels(values: Floats) -> tuple[float, float]:
    """Return the typical scan's low and high level, whatever a few spikes or bad scans do."""
    scans = np.sort(values[:: len(values) // 200 + 1], axis=1)
    usable = np.isfinite(scans).sum(axis=1)
    scans, usable = scans[usable > 0], usable[usable > 0]
    if not usable.size:
        return 0.0, 0.0
    rows, margin, typical = np.arange(len(scans)), usable // 20, (len(scans) - 1) // 2
    low, high = scans[rows, margin], scans[rows, usable - 1 - margin]
    return float(np.sort(low)[typical]), float(np.sort(high)[typical])
