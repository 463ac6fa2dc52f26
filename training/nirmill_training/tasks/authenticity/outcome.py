"""Which scans are genuine, and how well a model tells them from the others."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nirmill_agent.csv_table import Cell
from nirmill_drivers.arrays import Floats, Indices, Mask
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.columns import cells
from nirmill_training.validation.metrics import Rate, sample_rate


class GenuineRule:
    """``COLUMN=VALUE`` names the genuine scans. With no rule, all are genuine."""

    def __init__(self, text: str | None) -> None:
        column, equals, value = (text or "").partition("=")
        if text is not None and not (equals and value.strip()):
            raise InputError(
                "bad_genuine_rule",
                "{genuine_option}: write COLUMN=VALUE, such as brand=A",
                genuine_option=option("genuine", text),
            )
        self.text, self.column, self._value = text, column.strip(), value.strip().casefold()

    def labelled(self, scans: Spectra) -> Spectra:
        """Drop the scans with no label, which are neither genuine nor fake."""
        return scans.take(self._labels(scans) != "") if self.text else scans

    def is_genuine(self, scans: Spectra) -> Mask:
        return self._labels(scans) == self._value if self.text else np.ones(len(scans), dtype=bool)

    def _labels(self, scans: Spectra) -> NDArray[np.str_]:
        return np.array([cell.casefold() for cell in cells(scans, self.column)])


@dataclass(frozen=True)
class Outcome:
    """Scores of scans that the model judging them had not seen."""

    scores: Floats
    is_genuine: Mask
    repeats: Indices

    @classmethod
    def of(cls, outputs: Mapping[str, NDArray[Any]], is_genuine: Mask, repeats: Indices) -> Outcome:
        # A flagged scan is suspect whatever its score.
        scores = np.maximum(outputs["score"], 2.0 * (outputs["flags"] > 0))[:, 0]
        return cls(scores, is_genuine, repeats)

    @property
    def sensitivity(self) -> Rate | None:
        return sample_rate(self.scores[self.is_genuine] <= 1, self.repeats[self.is_genuine])

    @property
    def specificity(self) -> Rate | None:
        return sample_rate(self.scores[~self.is_genuine] > 1, self.repeats[~self.is_genuine])

    def figures(self) -> dict[str, dict[str, float] | None]:
        rates = {"sensitivity": self.sensitivity, "specificity": self.specificity}
        return {name: asdict(rate) if rate else None for name, rate in rates.items()}

    def rows(self) -> list[list[Cell]]:
        return [[name, *rate.values()] for name, rate in self.figures().items() if rate]
