"""What acquisition hands to the rest of the pipeline, and two plain measures of a scan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import numpy as np

from nirmill_agent.station.lots.matching import Label
from nirmill_drivers.arrays import Floats
from nirmill_drivers.driver import Reading

_WHITE_AU = 0.05


@dataclass(frozen=True, eq=False)
class Scans:
    """The repeats of one sample, and what is known against them.

    Attributes
    ----------
    repeats : (repeats, channels), absorbance
    reference : the id of the references that turned counts into absorbance
    faults : reasons that allow no value
    doubts : reasons that allow a value, but no pass
    """

    wavelengths_nm: Floats
    repeats: Floats
    serial: str | None = None
    simulated: bool = False
    reference: str | None = None
    faults: Sequence[str] = ()
    doubts: Sequence[str] = ()

    @property
    def mean(self) -> Floats:
        return np.asarray(self.repeats.mean(axis=0))

    @property
    def spectrum(self) -> dict[str, Any]:
        """These scans as the fields of a spectrum message."""
        fields = {"wavelengths_nm": self.wavelengths_nm.tolist(), "absorbance": self.mean.tolist()}
        return fields | {"repeats": self.repeats.tolist()} if len(self.repeats) > 1 else fields


@dataclass(frozen=True, eq=False)
class Sample:
    """Scans, with the id and product that held when they were made.

    Attributes
    ----------
    is_history : whether it was made too long ago to tell of the sample now at the station
    reading : the driver's last, which it keeps on offer until the result is committed
    state : what the journal must store in the same transaction as the result
    """

    scans: Scans
    label: Label
    time: datetime
    is_history: bool
    reading: Reading
    state: Mapping[str, Any]


def classify(absorbance: Floats, empty_absorbance: float) -> Literal["empty", "white", "sample"]:
    """Tell what is on the window. A channel without any light is NaN."""
    darkness = np.nan_to_num(absorbance, nan=empty_absorbance + 1)
    if np.median(darkness) > empty_absorbance:
        return "empty"
    return "white" if np.median(np.abs(darkness)) < _WHITE_AU else "sample"


def distance_au(one: Floats, other: Floats) -> float:
    """Return the root-mean-square difference over the channels that both scans have."""
    difference = one - other
    usable = difference[np.isfinite(difference)]
    return float(np.sqrt(np.mean(usable**2))) if usable.size else np.inf
