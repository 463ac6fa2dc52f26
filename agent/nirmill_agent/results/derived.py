"""Values computed from others: on another moisture basis, or by a linear rule or a table."""

import math
from itertools import chain, pairwise
from typing import Literal

import msgspec

from nirmill_agent.model import worst
from nirmill_agent.protocol.results import ENTERED, Measurement
from nirmill_drivers.errors import InputError

_HIGHEST_BASIS_PERCENT = 99


class Derived(msgspec.Struct, frozen=True, omit_defaults=True):
    """``source`` at ``basis`` percent moisture, or ``source * times + plus``; or, for a load as a
    whole, its weight when dried to ``shrink_to`` percent, or the last of ``steps`` that it reaches.

    ``moisture`` names the same scan's moisture, in percent as is. A source that is already on a
    fixed basis is converted from that one, and needs the moisture only to go back to "as-is".
    """

    source: str = msgspec.field(name="from")
    moisture: str | None = None
    basis: float | Literal["as-is"] | None = None
    times: float | None = None
    plus: float | None = None
    shrink_to: float | None = None
    steps: tuple[tuple[float, float], ...] = ()
    unit: str | None = None

    def __post_init__(self) -> None:
        is_linear = self.times is not None or self.plus is not None
        bases = [it for it in (self.basis, self.shrink_to) if it is not None]
        if len(bases) + is_linear + bool(self.steps) != 1 or (self.moisture and not bases):
            raise InputError(
                "derived_twice",
                "give either basis and moisture, shrink_to and moisture, times and plus, or steps; "
                "for two of these, derive one value from another",
            )
        is_rising = all(lower[0] < higher[0] for lower, higher in pairwise(self.steps))
        if not (is_rising and all(map(math.isfinite, chain(*self.steps)))):
            raise InputError(
                "bad_steps", "steps are pairs of finite numbers, and their first ones must rise"
            )
        if self.times == 0 or not math.isfinite((self.times or 1) + (self.plus or 0)):
            raise InputError(
                "bad_linear_rule", "times and plus must be finite, and times cannot be 0"
            )
        for basis in (it for it in bases if not isinstance(it, str)):
            if not (basis == 0 or 1 <= basis <= _HIGHEST_BASIS_PERCENT):
                raise InputError(
                    "bad_basis",
                    "basis is {basis:g}; give percent, such as 12, or 0 for dry",
                    basis=basis,
                )

    @property
    def sources(self) -> set[str]:
        return {self.source, *filter(None, [self.moisture])}

    @property
    def is_of_load(self) -> bool:
        """Such a value is worked out from the lot's mean, since steps cannot be averaged."""
        return bool(self.steps) or self.shrink_to is not None

    @property
    def _basis(self) -> float | Literal["as-is"] | None:
        return self.basis if self.shrink_to is None else self.shrink_to

    def inputs(self, values: dict[str, Measurement]) -> list[str]:
        """Name the values that this one is computed from, and refuse any that cannot serve."""
        source = _find("from", self.source, values)
        if self._basis is None or ("moisture_basis" in source and self.basis != "as-is"):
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
            unit=self.unit or (None if self.steps else source["unit"]),
            status=worst(each["status"] for each in inputs),
            model=next((each["model"] for each in inputs if each["model"] != ENTERED), ENTERED),
            derived_from=names,
        )
        basis = source.get("moisture_basis") if self._basis is None else self._basis
        if isinstance(basis, float | int) and not self.steps:
            derived["moisture_basis"] = basis
        if any(each.get("new_harvest") for each in inputs):
            derived["new_harvest"] = True
        numbers, moistures = _numbers(source), _numbers(inputs[-1])
        if not numbers or not moistures:
            return derived
        if self.steps:
            return self._stepped(derived, *numbers)
        # Without a stated unit, a moisture below 1 is a fraction.
        is_fraction = inputs[-1]["unit"] is None and max(moistures) < 1
        if len(inputs) > 1 and (is_fraction or max(moistures) >= 100):
            return derived | {"status": "invalid"}
        factor, *extremes = (self._factor(source, moisture) for moisture in moistures)
        ends = [end * each + (self.plus or 0) for end in numbers[1:] for each in extremes]
        derived["value"] = numbers[0] * factor + (self.plus or 0)
        derived["low"], derived["high"] = min(ends), max(ends)
        # A share stays one if the rule keeps it within 0 and 100, as 100 minus it does.
        if source.get("share") and all(
            0 <= end * factor + (self.plus or 0) <= 100 for end in (0, 100)
        ):
            derived["share"] = True
        if "repeatability" in source:
            derived["repeatability"] = abs(factor) * source["repeatability"]
        return derived

    def _factor(self, source: Measurement, moisture: float) -> float:
        if (basis := self._basis) is None:
            return self.times or 1.0
        wanted = moisture if basis == "as-is" else basis
        ratio = (100 - wanted) / (100 - source.get("moisture_basis", moisture))
        # As grain dries, each share of it rises, and its weight falls.
        return ratio if self.shrink_to is None else 1 / ratio

    def _stepped(self, derived: Measurement, value: float, low: float, high: float) -> Measurement:
        """A value below the first step gives none."""

        def reached(number: float) -> list[float]:
            return [then for start, then in self.steps if start <= number][-1:]

        if not (own := reached(value)):
            return derived | {"status": "invalid"}
        possible = reached(low) + [then for start, then in self.steps if low < start <= high]
        return derived | {"value": own[0], "low": min(possible), "high": max(possible)}


def _find(key: str, name: str, values: dict[str, Measurement]) -> Measurement:
    if name not in values:
        raise InputError(
            "no_such_source",
            "{key} is '{name}', which is no value before this one; there are: {known}",
            key=key,
            name=name,
            known=", ".join(values) or "none",
        )
    return values[name]


def _numbers(part: Measurement) -> list[float]:
    return [each for each in (part["value"], part["low"], part["high"]) if each is not None]
