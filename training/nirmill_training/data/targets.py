"""What a model reports: the fitted targets, and values derived from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nirmill_agent.model import Card
from nirmill_agent.model.operations import PerTarget, Targets
from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Table
from nirmill_drivers.problems import Problem
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.analytes import (
    Analyte,
    is_mass_fraction,
    is_moisture,
    is_viscosity_unit,
    standard_unit,
    unit_factor,
)
from nirmill_training.data.basis_check import require_one_scale
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.lab.conversion import percentage
from nirmill_training.data.lab.headers import Header, parse_header
from nirmill_training.data.lab.source import LabSource, per_target
from nirmill_training.data.samples.numbering import named_samples
from nirmill_training.wording import listing

PASTING = ("peak", "trough", "final")
#: As (minuend, subtrahend). Setback is from the peak, as in the rice paper's numbers.
PASTING_DIFFERENCES = {
    "breakdown": ("peak", "trough"),
    "setback": ("final", "peak"),
    "setback_from_trough": ("final", "trough"),
}
_RESERVED = ("sample", "status", "reasons", "simulated", "decision")
_SUFFIXES = ("_low", "_high", "_limit", "_unit")


@dataclass(frozen=True)
class Target(Analyte):
    """``difference`` names the two fitted targets that a derived one is the difference of."""

    difference: tuple[str, str] | None = None


def make_targets(asked: Targets, source: LabSource, scans: Spectra | Table) -> list[Target]:
    """Return the fitted targets, then the derived ones.

    Where no unit or basis to report in is ``asked`` for, the headers decide, the lab's first.
    """
    pasting, fitted = asked.pasting, _names(asked, source, scans)
    stated = {
        name: [*(it.header for it in reversed(columns)), parse_header(name)]
        for name, columns in source.find(scans, fitted).items()
    }
    said = per_target("unit", asked.unit, fitted)
    units = {name: _unit(name, stated[name], said) for name in fitted}
    if pasting:
        units |= dict.fromkeys(PASTING, _pasting_unit(said))
    bases = _bases(asked.moisture_basis, stated, units)
    if pasting:
        basis = next((bases[name] for name in PASTING if bases[name] is not None), None)
        bases |= dict.fromkeys(PASTING, basis)
    targets = [Target(name, units[name], bases[name]) for name in fitted]
    differences = PASTING_DIFFERENCES.items() if pasting else ()
    return targets + [replace(targets[0], name=name, difference=of) for name, of in differences]


def _names(asked: Targets, source: LabSource, scans: Spectra | Table) -> list[str]:
    # A header may hold a comma itself, as "Protein, dry basis" does.
    lists = (
        [it] if "," in it and source.has_column(scans, it) else it.split(",")
        for it in asked.targets
    )
    names = (name.strip() for each in lists for name in each if name.strip())
    fitted = list(dict.fromkeys([*(PASTING if asked.pasting else ()), *names]))
    if not fitted:
        choices = Problem(
            "target_choices",
            "{targets_option} or {pasting_option}",
            targets_option=option("targets", ["COLUMN"]),
            pasting_option=option("pasting", True),
        )
        raise InputError("no_targets", "say what to predict, with {choices}", choices=choices)
    derived = PASTING_DIFFERENCES if asked.pasting else {}
    columns = [*_RESERVED, *derived, *(name + end for name in fitted for end in _SUFFIXES)]
    if clash := set(fitted).intersection(columns):
        raise InputError(
            "reserved_target",
            "{targets_option}: the results already have a column of that name",
            targets_option=option("targets", [min(clash)]),
        )
    return fitted


def _unit(name: str, headers: Sequence[Header], said: Mapping[str, str]) -> str | None:
    stated = next((header.unit for header in headers if header.unit), None)
    wanted = said.get(name) or said.get("")
    # A unit given for all targets does not overrule a header of another kind, such as kg/hl.
    if not wanted or (stated and name not in said and unit_factor(stated, wanted) is None):
        return stated
    return standard_unit(wanted)


def _pasting_unit(said: Mapping[str, str]) -> str:
    units = {standard_unit(said[name]) for name in PASTING if name in said}
    if not units and is_viscosity_unit(said.get("")):
        units = {standard_unit(said[""])}
    if len(units) > 1 or not all(map(is_viscosity_unit, units)):
        raise InputError(
            "viscosity_units_differ",
            "{unit_option}: peak, trough and final need one unit of viscosity (cP, RVU or BU), "
            "not {units}",
            unit_option=option("unit"),
            units=listing(sorted(units)),
        )
    return units.pop() if units else "cP"


def _bases(
    given: PerTarget, headers: Mapping[str, Sequence[Header]], units: Mapping[str, str | None]
) -> dict[str, float | None]:
    """Give a basis to the targets that the user names, and to plain mass fractions."""
    said = {}
    for name, text in per_target("moisture_basis", given, headers).items():
        basis = percentage(text)
        asked = option("moisture_basis", f"{name}={text}" if name else text)
        if basis is None or not 0 <= basis < 100:
            raise InputError(
                "bad_moisture_basis", "{asked}: give a percentage below 100", asked=asked
            )
        if name and any(is_moisture(header.bare_name) for header in headers[name]):
            raise InputError(
                "moisture_has_no_basis",
                "{asked}: moisture itself has no moisture basis",
                asked=asked,
            )
        said[name] = basis
    if (for_all := said.pop("", None)) is not None:
        plain = [
            name
            for name, unit in units.items()
            if is_viscosity_unit(unit)
            or any(is_mass_fraction(header.bare_name, unit) for header in headers[name])
        ]
        said = dict.fromkeys(plain, for_all) | said
        _account_for_others([name for name in headers if name not in said], for_all, bool(said))
    stated = {
        name: next((it.basis for it in each if isinstance(it.basis, float)), None)
        for name, each in headers.items()
    }
    return stated | said


def _account_for_others(others: Sequence[str], basis: float, some_have_it: bool) -> None:
    doubtful = [name for name in others if not is_moisture(parse_header(name).bare_name)]
    example = option("moisture_basis", f"{(doubtful or ['TARGET'])[0]}={basis:g}")
    remedy = Problem(
        "name_the_share",
        "to convert a share of the sample's mass, name it, as in {example}",
        example=example,
    )
    if not some_have_it:
        raise InputError(
            "no_mass_fraction",
            "no target is plainly a mass fraction, so none has a basis; {remedy}",
            remedy=remedy,
        )
    if doubtful:
        note(f"Not converted to {basis:g}% moisture: {listing(doubtful)}; {remedy}.")


def targets_of(card: Card) -> list[Target]:
    return [
        Target(name, it["unit"], it["moisture_basis"], it["settings"].get("difference"))
        for name, it in card["targets"].items()
    ]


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
    names, named = fitted_names(targets), named_samples(scans)
    found = source.values(scans, named, fitted, group)
    if any(target.difference for target in targets):
        _require_pasting_order(scans, dict(zip(names, found.values.T, strict=True)))
    data = Dataset.build(found.scans, wavelengths_nm, names, found.values, group, named)
    if not source.same_basis:
        require_one_scale(data, found.origins, fitted)
    return data


def _require_pasting_order(scans: Spectra, lab: dict[str, Floats]) -> None:
    for name in ("peak", "final"):
        if np.sum(lab[name] < lab["trough"]) > np.sum(lab[name] >= lab["trough"]):
            raise InputError(
                "below_trough",
                "{origin}: '{name}' is mostly below 'trough', which no pasting curve does; "
                "check that the columns are not swapped",
                origin=scans.origin,
                name=name,
            )
