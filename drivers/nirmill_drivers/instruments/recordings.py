"""What the drivers that play files have in common."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nirmill_drivers.driver import Context, Reading
from nirmill_drivers.formats import Hints
from nirmill_drivers.spectra import AxisUnit, Quantity, Spectra


@dataclass(frozen=True)
class FileOptions:
    path: Path
    quantity: Quantity | None = None
    axis: AxisUnit | None = None

    def hints(self, context: Context) -> Hints:
        return Hints(self.quantity, self.axis, context.usual_quantity, context.usual_unit)


def with_keys(error: Exception) -> str:
    """Word a reader's remedy for a station, which has keys in place of flags."""
    return re.sub(r"(?<= )--(quantity|axis)\b", r"instrument.\1", str(error))


def readings(spectra: Spectra) -> Iterator[Reading]:
    """Yield each scan as absorbance, with the marks that its file gave it."""
    wavelengths_nm = spectra.wavelengths_nm
    blank = [""] * len(spectra)
    serials, marks = (spectra.columns.get(name, blank) for name in ("instrument", "simulated"))
    for row, absorbance in enumerate(spectra.absorbance()):
        yield Reading(
            wavelengths_nm,
            absorbance,
            sample=spectra.samples[row],
            serial=serials[row] or None,
            simulated=marks[row] == "true",
        )
