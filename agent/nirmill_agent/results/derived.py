"""Values computed from others: on another moisture basis, or by a linear rule."""

import math
from typing import Literal

import msgspec

from nirmill_agent.model import worst
from nirmill_agent.protocol.results import Measurement
from nirmill_drivers.errors import InputError

_HIGHEST_BASIS_PERCENT = 99


class Derived(msgspec.Struct, frozen=True, omit_defaults=True):
    """Either ``source`` at ``basis`` percent moisture, or ``source * times + plus``.

    ``moisture`` names the same scan's moisture, in percent as is. A source that is already on a
    fixed basis is converted from that one, and needs the moisture only to go back to "as-is".
    """

    source: str = msgspec.field(name="from")
    moisture: str | None = None
    basis: float | Literal["as-is"] | None = None
    times: float | None = None
    plus: float | None = None
    unit: str | None = None

    def __post_init__(self) -> None:
        is_linear = self.times is not None or self.plus is not None
        if is_linear == (self.basis is not None) or (is_linear and self.moisture):
            raise InputError(
                "derived_twice",
                "give either basis and moisture, or times and plus; "
                "for both, derive one value from another",
            )
        if self.times == 0 or not math.isfinite((self.times or 1) + (self.plus or 0)):
            raise InputError(
                "bad_linear_rule", "times and plus must be finite, and times cannot be 0"
            )
        if isinstance(self.basis, float | int) and not (
            self.basis == 0 or 1 <= self.basis <= _HIGHEST_BASIS_PERCENT
        ):
            raise InputError(
                "bad_basis",
                "basis is {basis:g}; give percent, such as 12, or 0 for dry",
                basis=self.basis,
            )

    def inputs(self, values: dict[str, Measurement]) -> list[str]:
        """Name the values that this one is computed from, and refuse any that cannot serve."""
        source = _find("from", self.source, values)
        if self.basis is None or ("moisture_basis" in source and self.basis != "as-is"):
            return [self.source]
        if "moisture_basis" not in source and self.basis == "as-is":
            raise InputError(
                "as_is_already",
                "{source} is on no fixed moisture basis, so it is as is already",
                source=self.source,
            )
        if self.moisture is None:
            raise InputError(
                "moisture_missing",
                "moisture is missing; {source} needs the same scan's moisture",
                source=self.source,
            )
        moisture = _find("moisture", self.moisture, values)
        if "moisture_basis" in moisture or "%" not in (moisture["unit"] or "%"):
            raise InputError(
                "not_a_moisture",
                "{moisture} must be the moisture in percent, as is",
                moisture=self.moisture,
            )
        return [self.source, self.moisture]

    def compute(self, values: dict[str, Measurement]) -> Measurement:
        """The interval spans every combination of the inputs' ends, however their errors relate."""
        names = self.inputs(values)
        inputs = [values[name] for name in names]
        source = inputs[0]
        derived = Measurement(
            value=None,
            low=None,
            high=None,
            unit=self.unit or source["unit"],
            status=worst(each["status"] for each in inputs),
            model=source["model"],
            derived_from=names,
        )
        basis = source.get("moisture_basis") if self.basis is None else self.basis
        if isinstance(basis, float | int):
            derived["moisture_basis"] = basis
        if any(each.get("new_harvest") for each in inputs):
            derived["new_harvest"] = True
        numbers, moistures = _numbers(source), _numbers(inputs[-1])
        if not numbers or not moistures:
            return derived
        # Without a stated unit, a moisture below 1 is a fraction.
        is_fraction = inputs[-1]["unit"] is None and max(moistures) < 1
        if len(inputs) > 1 and (is_fraction or max(moistures) >= 100):
            return derived | {"status": "invalid"}
        factor, *extremes = (self._factor(source, moisture) for moisture in moistures)
        ends = [end * each + (self.plus or 0) for end in numbers[1:] for each in extremes]
        derived["value"] = numbers[0] * factor + (self.plus or 0)
        derived["low"], derived["high"] = min(ends), max(ends)
        # As with 100 less a share, which is one too.
        if source.get("share") and all(
            0 <= end * factor + (self.plus or 0) <= 100 for end in (0, 100)
        ):
            derived["share"] = True
        if "repeatability" in source:
            derived["repeatability"] = abs(factor) * source["repeatability"]
        return derived

    def _factor(self, source: Measurement, moisture: float) -> float:
        if self.basis is None:
            return self.times or 1.0
        wanted = moisture if self.basis == "as-is" else self.basis
        return (100 - wanted) / (100 - source.get("moisture_basis", moisture))


def _find(key: str, name: str, values: dict[str, Measurement]) -> Measurement:
    if name not in values:
        known = ", ".join(values) or "none"
        raise InputError(
            "no_such_source",
            "{key} is '{name}', which is no value before this one; there are: {known}",
            key=key,
            name=name,
            known=known,
        )
    return values[name]


def _numbers(part: Measurement) -> list[float]:
    return [each for each in (part["value"], part["low"], part["high"]) if each is not None]
