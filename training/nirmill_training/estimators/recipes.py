"""Preprocessing recipes as users write them: steps joined by commas, such as ``snv,d2:15``."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline

from nirmill_agent.model.operations import STEPS
from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_training.estimators.preprocessing import (
    MSC,
    SNV,
    Detrend,
    Integral,
    NoiseWeightedDerivative,
    RangeCut,
    SavitzkyGolay,
)

# Each filter's class and the order of its derivative.
_SAVITZKY_GOLAY = {
    "smooth": (SavitzkyGolay, 0),
    "d1": (SavitzkyGolay, 1),
    "d2": (SavitzkyGolay, 2),
    "wd1": (NoiseWeightedDerivative, 1),
    "wd2": (NoiseWeightedDerivative, 2),
}
_LEARNING = (MSC, NoiseWeightedDerivative)
_DEFAULT_WINDOW = 15

_FILTERS = [f"d{order}:{window}" for order in (1, 2) for window in (7, 15, 25)]
#: What a chemometrician would try, and the rice paper's MSC recipes.
SEARCHED = (
    "raw",
    "snv",
    *(form.format(step) for step in _FILTERS for form in ("{}", "snv,{}", "{},snv")),
    "msc",
    "msc,d2:15",
)


@dataclass(frozen=True)
class Recipe:
    """Steps that are ready to apply, except for those that learn from training scans."""

    text: str
    steps: tuple[Any, ...] = field(compare=False)

    @classmethod
    def parse(cls, text: str, wavelengths_nm: Floats) -> "Recipe":
        words = [word for word in re.split(r"[,+\s]+", text.lower()) if word]
        steps = []
        for word in words:
            if word not in ("raw", "none"):
                steps.append(_step(word, wavelengths_nm))
                # Fitting checks the step against the channels that reach it.
                steps[-1].fit(wavelengths_nm[None])
                if isinstance(steps[-1], RangeCut):
                    wavelengths_nm = wavelengths_nm[steps[-1].channels_]
        return cls(",".join(words) or "raw", tuple(steps))

    @property
    def learns(self) -> bool:
        """Whether the result for one scan depends on the training rows."""
        return any(isinstance(step, _LEARNING) for step in self.steps)

    def pipeline(self, *last: Any) -> Pipeline:
        """Return fresh, unfitted steps, followed by ``last``."""
        return make_pipeline(*([*clone(self.steps), *last] or ["passthrough"]))

    def apply(self, absorbance: Floats, train: Any = slice(None)) -> Floats:
        """Transform all rows, having learnt from the ``train`` rows only."""
        for step in self.steps:
            fitted = clone(step).fit(absorbance[train]) if isinstance(step, _LEARNING) else step
            absorbance = fitted.apply(absorbance)
        return absorbance

    def kept(self, wavelengths_nm: Floats) -> Floats:
        """Return the wavelengths of the channels that come out."""
        for step in self.steps:
            if isinstance(step, RangeCut):
                wavelengths_nm = wavelengths_nm[step.channels_]
        return wavelengths_nm


def choose_recipes(
    asked: Sequence[str], defaults: Sequence[str], wavelengths_nm: Floats
) -> list[Recipe]:
    """Parse the user's recipes, or else those defaults whose windows suit the axis."""
    suitable = [
        text
        for text in defaults
        if all(2 * int(window) <= len(wavelengths_nm) for window in re.findall(r":(\d+)", text))
    ]
    return [Recipe.parse(text, wavelengths_nm) for text in asked or suitable]


def fitting_windows(text: str, n_channels: int) -> str:
    """Scale a built-in recipe's windows, given for 200 channels, to an instrument's number."""

    def scaled(window: re.Match[str]) -> str:
        return str(max(3, int(int(window[0]) * (n_channels / 200) ** 0.5) | 1))

    return re.sub(r"(?<=:)\d+", scaled, text)


def parse_range(span: str | tuple[float, float]) -> tuple[float, float]:
    text = span if isinstance(span, str) else "{:f}-{:f}".format(*span)
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*[-–]\s*(\d+\.?\d*)\s*", text)
    if not match:
        raise InputError(
            "not_a_range", "'{text}' is not a range; write two numbers, such as 950-1650", text=text
        )
    low, high = sorted(map(float, match.groups()))
    return low, high


def _step(word: str, wavelengths_nm: Floats) -> Any:
    name, _, setting = word.partition(":")
    if name == "range":
        return RangeCut(wavelengths_nm, *parse_range(setting))
    if name in _SAVITZKY_GOLAY and (setting.isdecimal() or not setting):
        kind, derivative = _SAVITZKY_GOLAY[name]
        return kind(int(setting or _DEFAULT_WINDOW), derivative)
    plain = {"snv": SNV, "msc": MSC, "detrend": Detrend, "integral": Integral}
    if word not in plain:
        raise InputError(
            "no_such_step",
            "{preprocess_option}: there is no step '{word}'; the steps are {steps}",
            preprocess_option=option("preprocess"),
            word=word,
            steps=STEPS,
        )
    return plain[word]()
