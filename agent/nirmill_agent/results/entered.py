"""Values that no scan gives, such as head rice. They reach a lot as tags."""

import math

import msgspec

from nirmill_agent.codes import MAX_TONNES, plain_number
from nirmill_agent.protocol.results import ENTERED, Measurement
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem


class Entered(msgspec.Struct, frozen=True, omit_defaults=True):
    """A number outside its ``range`` is taken for a slip. That of a percentage is 0 to 100."""

    unit: str | None = None
    range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.range and not -math.inf < self.range[0] < self.range[1] < math.inf:
            raise InputError("bad_range", "range needs the lowest and the highest plausible number")

    def read(self, name: str, text: str) -> float:
        if not text:
            raise InputError("not_entered", "{name} has not been entered", name=name)
        if (digits := plain_number(text, self.unit)) is None:
            raise InputError(
                "entered_no_number",
                "{name} is '{text}'; enter a number, as in 12.5",
                name=name,
                text=text,
            )
        return self.plausible(name, float(digits))

    def plausible(self, name: str, number: float) -> float:
        least, most = self.range or ((0, 100) if self.unit == "%" else (-1e9, 1e9))
        if not least <= number <= most:
            raise InputError(
                "implausible",
                "{name} cannot be {number:g}; enter a number from {least:g} to {most:g}",
                name=name,
                number=number,
                least=least,
                most=most,
            )
        return number

    def measure(self, name: str, text: str) -> tuple[Measurement, Problem | None]:
        """Return the value, or none and the reason. A slip in a file cannot be refused."""
        try:
            number, lack = self.read(name, text), None
        except InputError as error:
            number, lack = None, error.problem
        return exact(number, self.unit) | {"entered": True, "of_load": True}, lack


#: The weight, which every product can take without declaring it.
TONNES = Entered("t", (0.001, MAX_TONNES))


def exact(number: float | None, unit: str | None) -> Measurement:
    return Measurement(
        value=number,
        low=number,
        high=number,
        unit=unit,
        status="invalid" if number is None else "ok",
        model=ENTERED,
    )
