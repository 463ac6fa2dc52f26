"""How well a model names the classes of scans that it has not seen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nirmill_agent.csv_table import Cell
from nirmill_drivers.arrays import Floats, Indices, Mask
from nirmill_training.tasks.identity.classes import UNKNOWN
from nirmill_training.validation.metrics import RATE_COLUMNS, Rate, sample_rate

COLUMNS = ("figure", "class", *RATE_COLUMNS)


@dataclass(frozen=True)
class Outcome:
    """
    Attributes
    ----------
    classes : each scan's true class, or `UNKNOWN`
    outputs : the graph's ``probabilities``, ``candidates`` and ``flags``
    """

    names: Sequence[str]
    classes: Indices
    repeats: Indices
    outputs: Mapping[str, NDArray[Any]]

    @property
    def named(self) -> Indices:
        return np.asarray(self.outputs["probabilities"].argmax(axis=1))

    @property
    def confidence(self) -> Floats:
        return np.asarray(self.outputs["probabilities"].max(axis=1))

    @property
    def is_outlier(self) -> Mask:
        return np.asarray(self.outputs["flags"][:, 0] > 0)

    def rates(self) -> dict[str, Rate]:
        """Return the overall figures that there are scans for. An outlier has no candidates."""
        known, candidates = self.classes != UNKNOWN, self.outputs["candidates"] > 0
        candidates &= ~self.is_outlier[:, None]
        rates = {
            "accuracy": self._rate(self.named == self.classes, known),
            "coverage": self._rate(candidates[np.arange(len(known)), self.classes], known),
            "one_candidate": self._rate(candidates.sum(axis=1) == 1, known),
            "outliers": self._rate(self.is_outlier, known),
            "unknown_caught": self._rate(self.is_outlier, ~known),
        }
        return {name: rate for name, rate in rates.items() if rate}

    def hit_rates(self) -> dict[str, Rate]:
        """Return, for each class that has scans, the share of its samples named rightly."""
        rates = (self._rate(self.named == n, self.classes == n) for n in range(len(self.names)))
        return {name: rate for name, rate in zip(self.names, rates, strict=True) if rate}

    def confusion(self) -> Indices:
        """Count the scans of known classes, as (true, named)."""
        n, known = len(self.names), self.classes != UNKNOWN
        return np.bincount((self.classes * n + self.named)[known], minlength=n * n).reshape(n, n)

    def figures(self) -> dict[str, Any]:
        hits = {name: asdict(rate) for name, rate in self.hit_rates().items()}
        return {name: asdict(rate) for name, rate in self.rates().items()} | {"hit_rates": hits}

    def rows(self) -> list[list[Cell]]:
        labelled = [(name, None, rate) for name, rate in self.rates().items()]
        by_class = [("hit_rate", name, rate) for name, rate in self.hit_rates().items()]
        return [
            [figure, name, *asdict(rate).values()] for figure, name, rate in labelled + by_class
        ]

    def _rate(self, is_right: Mask, rows: Mask) -> Rate | None:
        return sample_rate(is_right[rows], self.repeats[rows])
