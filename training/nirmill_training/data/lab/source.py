"""Finds each scan's lab values, beside the scans and in the lab's own table."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nirmill_agent.model.harvest import harvest_column, harvest_name
from nirmill_drivers.arrays import Floats, Indices
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Table
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.columns import find_column, no_column
from nirmill_training.data.lab.analytes import Analyte, is_mass_fraction
from nirmill_training.data.lab.conversion import LabColumn, percentage, sample_moisture
from nirmill_training.data.lab.duplicates import average, note_duplicates
from nirmill_training.data.lab.headers import Header, columns_for, parse_header
from nirmill_training.data.lab.join import Match, match_samples
from nirmill_training.wording import listing

_FEW_BLANKS = 10

#: One setting for all targets, texts such as ``protein=12``, or a setting for each target.
PerTarget: TypeAlias = str | float | list[str] | dict[str, str | float] | None


def per_target(name: str, settings: PerTarget, targets: Collection[str]) -> dict[str, str]:
    """Return the option ``name`` by target. The key ``""`` has the setting for all of them."""
    if isinstance(settings, dict):
        pairs = [(target, str(setting)) for target, setting in settings.items()]
    else:
        texts = settings if isinstance(settings, list) else [] if settings is None else [settings]
        pairs = [_split(str(text), targets) for text in texts]
    for target, setting in pairs:
        if target and target not in targets:
            raise InputError(
                f"{option(name, [f'{target}={setting}'])}: '{target}' is not one of the targets, "
                f"which are: {listing(list(targets))}"
            )
    return dict(pairs)


def _split(text: str, targets: Collection[str]) -> tuple[str, str]:
    # Either side may hold an equals sign itself.
    named = max(
        (target for target in targets if text.startswith(f"{target}=")), key=len, default=""
    )
    target = named or text.rpartition("=")[0]
    return target, text[len(target) + 1 :] if target else text


class LabValues(NamedTuple):
    """
    Attributes
    ----------
    scans : with the harvest, and any group, that only the lab's table gave
    values : (scans, analytes) in the analytes' units and bases; NaN where there is none
    columns : for each analyte, the columns that its values came from
    origins : (scans, analytes), each value's position in those columns
    lab_errors : the standard error of one determination, for analytes with duplicates
    """

    scans: Spectra
    values: Floats
    columns: Sequence[Sequence[LabColumn]]
    origins: Indices
    lab_errors: Mapping[str, float]


def _option(text: str, metavar: str | None = None, repeatable: bool = False) -> dict[str, Any]:
    return {"help": text, "metavar": metavar, "repeatable": repeatable}


@dataclass(frozen=True)
class LabSource:
    """Where lab values come from, and how they were reported.

    Attributes
    ----------
    table : the lab's spreadsheet, if the values are not beside the scans
    needs_all : if not, it is enough that the lab measured one of the targets
    """

    table: Table | None = None
    rvu: bool = field(default=False, metadata=_option("The lab's viscosities are in RVU, not cP."))
    lab_moisture: PerTarget = field(
        default=None,
        metadata=_option(
            "The moisture that the lab's values refer to, to convert to the model's basis.",
            "[TARGET=]COLUMN|PERCENT",
            repeatable=True,
        ),
    )
    lab_column: PerTarget = field(
        default=None,
        metadata=_option("The header that holds a target.", "TARGET=HEADER", repeatable=True),
    )
    lab_date: str | None = field(
        default=None,
        metadata=_option("The lab file's date that must fit the scans' date.", "COLUMN|none"),
    )
    same_basis: bool = field(
        default=False,
        metadata=_option("A bias that looks like another unit or moisture basis is real."),
    )
    needs_all: bool = True

    def headers(self, scans: Spectra, names: Sequence[str]) -> dict[str, list[Header]]:
        """Return the headers under which each target stands, those of the lab's table first."""
        found = self._find(scans, names)
        return {name: [header for _, header in reversed(found[name])] for name in names}

    def values(
        self, scans: Spectra, analytes: Sequence[Analyte], group: str | None = None
    ) -> LabValues:
        """Convert every column that holds one of ``analytes``, and join them by sample."""
        columns = self._columns(scans, analytes)
        values, origins = _gathered(scans, columns, analytes)
        if self.table is None:
            return LabValues(scans, values, columns, origins, {})
        offered, offered_origins = _gathered(self.table, columns, analytes)
        lacking = np.asarray(np.isnan(values).all(axis=1))
        # Scans that bring their own values, such as a test set, need no lab row.
        required = bool(lacking.all() or lacking.sum() > _FEW_BLANKS)
        matches = match_samples(scans, self.table, self.lab_date, required)
        if ids := [it.sample for it in matches if not it.lab_rows and lacking[it.scans].all()]:
            note(f"{len(ids)} scanned samples are unmatched (no lab row): {listing(ids, 50)}")
        lab_errors = {}
        for at, analyte in enumerate(analytes):
            measured = [it for it in matches if np.isfinite(offered[it.lab_rows, at]).any()]
            found = [
                _determinations(offered[it.lab_rows, at], values[it.scans, at]) for it in measured
            ]
            averaged = average(found)
            note_duplicates(analyte, [it.sample for it in measured], found, averaged)
            for match, value in zip(measured, averaged.values, strict=True):
                values[match.scans, at] = value
                origins[match.scans, at] = offered_origins[match.lab_rows, at].max()
            if averaged.lab_error:
                lab_errors[analyte.name] = averaged.lab_error
        scans = _with_lab_facts(scans, self.table, matches, group)
        return LabValues(scans, values, columns, origins, lab_errors)

    def usual_moisture(self, scans: Spectra) -> float | None:
        """Return the samples' median % moisture, if the lab plainly reports it."""
        # This is only a clue, so a column that cannot be read is as good as none.
        with suppress(InputError):
            moisture = sample_moisture(self.table or scans)
            if moisture is not None and np.isfinite(moisture).any():
                return float(np.nanmedian(moisture))
        return None

    def _find(
        self, scans: Spectra, names: Sequence[str]
    ) -> dict[str, list[tuple[Spectra | Table, Header]]]:
        tables: list[Spectra | Table] = [scans] if self.table is None else [scans, self.table]
        mapped = per_target("lab_column", self.lab_column, names)
        if "" in mapped and len(names) > 1:
            example = option("lab_column", [f"{names[0]}={mapped['']}"])
            raise InputError(f"say which target the column '{mapped['']}' holds, as in {example}")
        mapped = {name or names[0]: header for name, header in mapped.items()}
        for header in mapped.values():
            if not any(columns_for(table, header) for table in tables):
                raise no_column(tables[-1], header)
        found = {
            name: [(it, each) for it in tables for each in columns_for(it, name, mapped.get(name))]
            for name in names
        }
        absent = [name for name in names if not found[name]]
        if not self.needs_all and len(absent) < len(names):
            absent = []
        # Else old values beside the scans would hide that nothing was read from the lab's table.
        if all(table is not tables[-1] for name in names for table, _ in found[name]):
            absent = absent or list(names)
        if absent:
            remedy = f" To use another header, give {option('lab_column', [f'{absent[0]}=HEADER'])}"
            raise no_column(tables[-1], absent[0], remedy)
        return found

    def _columns(self, scans: Spectra, analytes: Sequence[Analyte]) -> list[list[LabColumn]]:
        names = [analyte.name for analyte in analytes]
        found, moistures = self._find(scans, names), self._moistures(analytes)
        if self.rvu and not any(analyte.is_viscosity for analyte in analytes):
            raise InputError(
                f"{option('rvu', True)} is for viscosities; use it with {option('pasting', True)} "
                f"or {option('unit', 'TARGET=cP')}"
            )
        return [
            [
                LabColumn(
                    table,
                    header,
                    "RVU" if self.rvu and analyte.is_viscosity else None,
                    moistures.get(analyte.name),
                )
                for table, header in found[analyte.name]
            ]
            for analyte in analytes
        ]

    def _moistures(self, analytes: Sequence[Analyte]) -> dict[str, str]:
        """Return the moisture that the user gave, for each analyte that it can apply to."""
        said = per_target("lab_moisture", self.lab_moisture, [it.name for it in analytes])
        for text in said.values():
            if not 0 <= (percentage(text) or 0) < 100:
                raise InputError(f"{option('lab_moisture', text)}: moisture must be from 0 to 100%")
        convertible = [
            it.name
            for it in analytes
            if not it.is_viscosity
            and (
                it.moisture_basis is not None
                # In a model with bases, a target without one was left as the lab gave it.
                or (
                    all(other.moisture_basis is None for other in analytes)
                    and is_mass_fraction(parse_header(it.name).bare_name, it.unit)
                )
            )
        ]
        if "" in said and not convertible:
            raise InputError(
                f"{option('lab_moisture', said[''])}: no target here changes with moisture; "
                f"if one does, name it, as in {option('lab_moisture', ['TARGET=' + said['']])}"
            )
        return (dict.fromkeys(convertible, said.pop("")) if "" in said else {}) | said


def _gathered(
    table: Spectra | Table, columns: Sequence[Sequence[LabColumn]], analytes: Sequence[Analyte]
) -> tuple[Floats, Indices]:
    """Return one table's converted values as (rows, analytes), and the column of each."""
    values = np.full((len(table), len(analytes)), np.nan)
    origins = np.zeros(values.shape, dtype=np.intp)
    for at, (analyte, sources) in enumerate(zip(analytes, columns, strict=True)):
        for origin, column in enumerate(sources):
            if column.table is table:
                known = np.isfinite(converted := column.values_of(analyte))
                values[known, at], origins[known, at] = converted[known], origin
    return values, origins


def _determinations(reported: Floats, beside_scans: Floats) -> Floats:
    """A value beside the scans counts only if it is not a copy of the lab's, or of their mean."""
    reported = reported[np.isfinite(reported)]
    if np.isnan(beside_scans).all():
        return reported
    beside = np.unique(beside_scans[np.isfinite(beside_scans)])
    is_copy = np.isclose(beside[:, None], np.append(reported, reported.mean())).any(axis=1)
    return np.append(reported, beside[~is_copy])


def _with_lab_facts(
    scans: Spectra, lab: Table, matches: Sequence[Match], group: str | None
) -> Spectra:
    """Copy the lab's harvest to its scans, and the column to group by if only the lab has it."""
    copied = {}
    if harvests := harvest_column(lab.columns):
        cells = list(map(harvest_name, lab.columns[harvests]))
        copied[harvest_column(scans.columns) or harvests] = cells
    if group and not find_column(scans, group) and (name := find_column(lab, group)):
        copied[name] = list(lab.columns[name])
    columns = dict(scans.columns)
    for name, cells in copied.items():
        columns[name] = merged = list(columns.get(name, [""] * len(scans)))
        for match in matches:
            cell = next(filter(None, (cells[row] for row in match.lab_rows)), "")
            for row in match.scans:
                merged[row] = cell or merged[row]
    return replace(scans, columns=columns)
