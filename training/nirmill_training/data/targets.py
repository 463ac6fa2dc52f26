"""What a model reports: the fitted targets, and values derived from them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.errors import InputError
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.lab_values import LabSource

PASTING = ("peak", "trough", "final")
#: As (minuend, subtrahend). Setback is from the peak, as in the rice paper's numbers.
PASTING_DIFFERENCES = {
    "breakdown": ("peak", "trough"),
    "setback": ("final", "peak"),
    "setback_from_trough": ("final", "trough"),
}
_RESERVED = ("sample", "status", "reasons", "simulated")


@dataclass(frozen=True)
class Target:
    name: str
    unit: str | None = None
    moisture_basis: float | None = None
    difference: tuple[str, str] | None = None


def make_targets(
    names: Sequence[str],
    pasting: bool = False,
    units: Iterable[str] = (),
    moisture_basis: float | None = None,
    moisture_column: str | None = None,
) -> list[Target]:
    """Return the fitted targets, then the derived ones. ``units`` are like ``protein=%``."""
    fitted = list(dict.fromkeys([*(PASTING if pasting else ()), *names]))
    derived = PASTING_DIFFERENCES if pasting else {}
    if not fitted:
        raise InputError("say what to predict, with --target COLUMN or --pasting")
    columns = [*_RESERVED, *derived, *(name + end for name in fitted for end in ("_low", "_high"))]
    if clash := set(fitted).intersection(columns):
        raise InputError(f"--target {min(clash)}: the results already have a column of that name")
    if moisture_basis is not None and not 0 <= moisture_basis < 100:
        raise InputError(f"--moisture-basis {moisture_basis:g}: give a percentage below 100")
    unit_of = {name: _unit_in(name) for name in fitted}
    for text in units:
        name, _, unit = text.rpartition("=")
        if name and name not in unit_of:
            raise InputError(f"--unit {text}: '{name}' is not one of the targets")
        unit_of.update(dict.fromkeys([name] if name else fitted, unit))
    unit_of.update(dict.fromkeys([*PASTING, *derived] if pasting else [], "cP"))
    return [
        Target(
            name,
            unit,
            None if "moisture" in name.casefold() or name == moisture_column else moisture_basis,
            derived.get(name),
        )
        for name, unit in unit_of.items()
    ]


def _unit_in(name: str) -> str | None:
    return "%" if re.search(r"%|(^|[\W_])(pct|percent)$", name, re.IGNORECASE) else None


def fitted_names(targets: Sequence[Target]) -> list[str]:
    return [target.name for target in targets if target.difference is None]


def mixing(targets: Sequence[Target]) -> Floats:
    """Return the (fitted, reported) matrix that derives the differences."""
    names = fitted_names(targets)
    unit = dict(zip(names, np.eye(len(names)), strict=True))
    return np.column_stack(
        [
            unit[t.difference[0]] - unit[t.difference[1]] if t.difference else unit[t.name]
            for t in targets
        ]
    )


def reported(targets: Sequence[Target], fitted: Floats) -> Floats:
    """Extend (rows, fitted) by the differences. A blank spoils only what depends on it."""
    matrix = mixing(targets)
    return np.where(np.isnan(fitted) @ (matrix != 0), np.nan, np.nan_to_num(fitted) @ matrix)


def labelled(
    scans: Spectra,
    wavelengths_nm: Floats,
    targets: Sequence[Target],
    source: LabSource,
    group: str | None = None,
) -> Dataset:
    """Return the scans with their lab values for the fitted targets, in the targets' units."""
    fitted = [target for target in targets if target.difference is None]
    names = fitted_names(targets)
    bases = [target.moisture_basis for target in fitted]
    viscosities = [target.name for target in fitted if target.unit == "cP"]
    lab = source.values(scans, names, bases, viscosities)
    if any(target.difference for target in targets):
        _require_pasting_order(scans, dict(zip(names, lab.T, strict=True)))
    return Dataset.build(scans, wavelengths_nm, names, lab, group)


def _require_pasting_order(scans: Spectra, lab: dict[str, Floats]) -> None:
    for name in ("peak", "final"):
        if np.sum(lab[name] < lab["trough"]) > np.sum(lab[name] >= lab["trough"]):
            raise InputError(
                f"{scans.origin}: '{name}' is mostly below 'trough', which no pasting curve does; "
                "check that the columns are not swapped"
            )
