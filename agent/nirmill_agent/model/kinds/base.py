"""What the runtime needs to know of a kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

from numpy.typing import NDArray

from nirmill_agent.model.card import Card
from nirmill_agent.model.checks import checks_of
from nirmill_agent.model.harvest import When
from nirmill_agent.model.prediction import Prediction
from nirmill_drivers.arrays import Floats


class Run(Protocol):
    def __call__(
        self, absorbance: Floats, names: Sequence[str], harvests: Sequence[str] | None = None
    ) -> list[NDArray[Any]]:
        """Return a graph's named outputs for all of the (scans, channels) that are judged."""


class Kind(ABC):
    """Turns the outputs of one model's graph into predictions."""

    name: ClassVar[str]
    #: The model file format that training writes: the oldest that can hold this kind.
    file_format: ClassVar[int] = 1
    #: Whether lab values train, check and correct it; if not, labelled scans do.
    uses_lab_values: ClassVar[bool] = False
    #: The graph outputs from which the output stage computes all the others.
    stage_inputs: ClassVar[tuple[str, ...]]

    def __init__(self, card: Card) -> None:
        self.card = card
        self.checks = checks_of(card)

    @property
    @abstractmethod
    def outputs(self) -> list[str]:
        """The names under which the answers appear in a result; none if the card is damaged."""

    @property
    def classes(self) -> list[str]:
        """What the answer can be, where it is not a number."""
        return []

    @property
    def stage_columns(self) -> list[str]:
        """A name for each column of the `stage_inputs`."""
        return list(self.stage_inputs)

    @property
    def spans_products(self) -> bool:
        """Whether it learns from the scans of several products."""
        return False

    @abstractmethod
    def predict(self, run: Run, absorbance: Floats, whens: Sequence[When]) -> list[Prediction]:
        """Judge (scans, channels) on the model's own axis."""

    @abstractmethod
    def invalid(self, reasons: list[str]) -> Prediction:
        """Return the prediction for a scan that allows no answer."""
