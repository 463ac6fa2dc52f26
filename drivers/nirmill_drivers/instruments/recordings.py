"""What the drivers that play files have in common."""

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nirmill_drivers.audience import Audience, addressing
from nirmill_drivers.driver import Context, Reading
from nirmill_drivers.formats import Hints
from nirmill_drivers.keywords import given_for
from nirmill_drivers.spectra import AxisUnit, Quantity, Spectra

_MAX_TAG_LENGTH = 256


@dataclass(frozen=True)
class FileOptions:
    path: Path
    quantity: Quantity | None = None
    axis: AxisUnit | None = None
    wavelengths: str | None = None
    trailing: str | None = None
    variables: str | None = None
    id_column: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    tags: tuple[str, ...] = ("supplier", "ticket", "tonnes")

    def hints(self, context: Context) -> Hints:
        usual: Any = {"usual_quantity": context.usual_quantity, "usual_unit": context.usual_unit}
        with naming_keys():
            return Hints(**given_for(Hints, vars(self)), **usual)


def naming_keys() -> AbstractContextManager[None]:
    """Have the readers word their remedies for a station's file."""
    return addressing(Audience(spell=_key))


def _key(name: str, value: object) -> str:
    return f"instrument.{name}" + ("" if value is None else f" = {json.dumps(value, default=str)}")


def readings(spectra: Spectra, tags: Sequence[str]) -> Iterator[Reading]:
    """Yield each scan as absorbance, with its file's other cells; ``tags`` names some of them."""
    wavelengths_nm = spectra.wavelengths_nm
    wanted = {name.casefold(): name for name in tags}
    # A header may end in a unit, as "Tonnes (t)" does.
    headers = {name: wanted.get(name.partition(" (")[0].casefold()) for name in spectra.columns}
    for row, absorbance in enumerate(spectra.absorbance()):
        cells = {name: column[row] for name, column in spectra.columns.items() if column[row]}
        yield Reading(
            wavelengths_nm,
            absorbance,
            sample=spectra.samples[row],
            serial=cells.get("instrument"),
            simulated=cells.get("simulated") == "true",
            tags={
                tag: cell[:_MAX_TAG_LENGTH]
                for name, cell in cells.items()
                if (tag := headers[name])
            },
            columns=cells,
        )
