"""Brings one column of lab values to its target's unit and moisture basis."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import compress

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Table, numbers
from nirmill_drivers.problems import Problem
from nirmill_drivers.spectra import Spectra
from nirmill_drivers.text import counted
from nirmill_training.data.analytes import Analyte, is_mass_fraction, is_moisture, unit_factor
from nirmill_training.data.columns import no_column
from nirmill_training.data.lab.headers import AS_IS, Header, columns_for, parse_header
from nirmill_training.wording import listing

_FEW_LEVELS = 5


def percentage(text: str) -> float | None:
    """Read a moisture basis such as ``14``, ``13,5%`` or ``dry``; None for other text."""
    if text.casefold() == "dry":
        return 0.0
    found = re.fullmatch(r"\s*(-?\d+[.,]?\d*)\s*%?\s*", text)
    return float(found[1].replace(",", ".")) if found else None


def sample_moisture(table: Spectra | Table, name: str | None = None) -> Floats | None:
    """Return each row's % moisture from the column ``name``, else from one that is named so."""
    if name is None:
        named = {
            it.bare_name for it in map(parse_header, table.columns) if is_moisture(it.bare_name)
        }
        if len(named) != 1:
            return None
        name = named.pop()
    if not (headers := columns_for(table, name)):
        raise no_column(table, name)
    moisture: Floats = np.fmax.reduce([lab_numbers(table, header) for header in headers])
    # A row without one, as in a table with a row for each analysis, takes its sample's nearest.
    measured = defaultdict(list)
    for row in np.flatnonzero(np.isfinite(moisture)).tolist():
        measured[table.samples[row] or None].append(row)
    rows = (
        min(measured.get(it, [row]), key=lambda at: abs(at - row))
        for row, it in enumerate(table.samples)
    )
    moisture = moisture[list(rows)]
    if np.any((moisture < 0) | (moisture >= 100)) or 0 < np.fmax.reduce(moisture) < 1:
        raise InputError(
            "moisture_not_percent",
            "{origin}: column '{text}' runs from {least:g} to {most:g}, but moisture must be a "
            "percentage below 100, such as 13.5",
            origin=table.origin,
            text=headers[0].text,
            least=np.nanmin(moisture),
            most=np.nanmax(moisture),
        )
    return moisture


def lab_numbers(table: Spectra | Table, header: Header) -> Floats:
    column = header.text
    printed_by_predict = {f"{column}_low", f"{column}_high", "status"} <= table.columns.keys()
    if printed_by_predict or re.search(r"_nir(_low|_high)?$", column, re.IGNORECASE):
        raise InputError(
            "own_predictions",
            "{origin}: column '{column}' holds nirmill's own predictions, which are not lab "
            "values; give the lab's file with {lab_option}",
            origin=table.origin,
            column=column,
            lab_option=option("lab"),
        )
    cells = table.columns[column]
    if header.unit in (None, "%"):
        cells = [cell[:-1] if cell.endswith("%") else cell for cell in cells]
    values = numbers(cells, column, table.origin)
    is_zero = values == 0
    if is_zero.any() and _cannot_be_zero(header, values[np.isfinite(values) & ~is_zero]):
        samples = listing(list(compress(table.samples, is_zero)), 50)
        note(f"Left out a '{column}' of 0, which means not measured: {samples}")
        return np.where(is_zero, np.nan, values)
    return values


def _cannot_be_zero(header: Header, others: Floats) -> bool:
    """Zero is a level of a blend like any other, but no grain is without protein or moisture."""
    if not len(others):
        return False
    if is_moisture(header.bare_name) or is_mass_fraction(header.bare_name, None):
        return bool(others.min() > np.median(others) / 4)
    return len(set(others)) > _FEW_LEVELS and np.ptp(others) < others.min() and 100 not in others


@dataclass(frozen=True)
class LabColumn:
    """A column, with what the user says of it. Its header overrules the user.

    Attributes
    ----------
    numbers : its values, as the table or a hub has them
    said_unit : their unit
    said_moisture : the moisture that they refer to: a percentage, or a column's name
    """

    table: Spectra | Table
    header: Header
    numbers: Floats
    said_unit: str | None = None
    said_moisture: str | None = None

    @property
    def title(self) -> str:
        return f"column '{self.header.text}' of {self.table.origin}"

    def values_of(self, analyte: Analyte) -> Floats:
        if np.isnan(self.numbers).all():
            return self.numbers
        name, unit = self.header.bare_name, self.header.unit or analyte.unit
        if unit == "%" and (is_moisture(name) or name == "protein") and np.nanmax(self.numbers) < 1:
            raise InputError(
                "lab_fractions",
                "{title} stays below 1, so it holds fractions; write percentages",
                title=self.title,
            )
        converted = self.numbers * self._unit_factor(analyte) * self._basis_factor(analyte)
        if lost := np.flatnonzero(np.isnan(converted) & np.isfinite(self.numbers)).tolist():
            samples = listing([self.table.samples[row] for row in lost])
            rows = counted(len(lost), "row has", "rows have")
            note(f"{rows} no moisture, so the {analyte.name} is left out: {samples}")
        return converted

    def _unit_factor(self, analyte: Analyte) -> float:
        given = self.header.unit or self.said_unit
        if not given or not analyte.unit:
            return 1.0
        if (factor := unit_factor(given, analyte.unit)) is None:
            raise InputError(
                "unit_not_convertible",
                "{title} is in {given}, which cannot be converted to the {unit} of '{name}'; "
                "correct the header, or the unit",
                title=self.title,
                given=given,
                unit=analyte.unit,
                name=analyte.name,
            )
        if factor != 1:
            note(f"Converted {self.title} from {given} to {analyte.unit}.")
        return factor

    def _basis_factor(self, analyte: Analyte) -> Floats | float:
        wanted, stated, said = analyte.moisture_basis, self.header.basis, self.said_moisture
        fixed = None if said is None else percentage(said)
        # A model without a basis may have learnt from values on any, so only the user can tell.
        if analyte.is_viscosity or (wanted is None and (fixed is None or stated == AS_IS)):
            return 1.0
        if stated is None and said is None:
            raise InputError(
                "basis_unknown",
                "'{name}' is reported at {wanted:g}% moisture, but the basis of {title} is "
                "unknown; give the moisture that its values refer to, as {lab_moisture_option} "
                "(a column) or {dry_option} (a percentage)",
                name=analyte.name,
                wanted=wanted,
                title=self.title,
                lab_moisture_option=option("lab_moisture", "moisture"),
                dry_option=option("lab_moisture", 0),
            )
        given = None if stated == AS_IS else fixed if stated is None else stated
        if given is not None and given == wanted:
            return 1.0
        own = self._own_moisture(said if fixed is None else None) if None in (given, wanted) else 0
        old, new = ("each sample's own" if it is None else f"{it:g}%" for it in (given, wanted))
        note(f"Converted {self.title} from {old} to {new} moisture.")
        return (100 - (own if wanted is None else wanted)) / (
            100 - (own if given is None else given)
        )

    def _own_moisture(self, name: str | None) -> Floats:
        example = f"{self.header.bare_name} ({self.header.unit or '%'}"
        remedy = Problem(
            "moisture_column_needed",
            "{title} cannot be converted without each sample's moisture; add the column "
            "'{column}' there. If its values are on a fixed basis, state that in its "
            "header, as in '{example}, 12% mb)' or '{example}, dry basis)'",
            title=self.title,
            column=name or "moisture",
            example=example,
        )
        if name is not None and not columns_for(self.table, name):
            if not is_moisture(parse_header(name).bare_name):
                raise no_column(self.table, name, f" So {remedy}")
            # The old table may say "moisture" where the lab's says "Feuchte".
            name = None
        moisture = sample_moisture(self.table, name)
        if moisture is None or np.isnan(moisture[np.isfinite(self.numbers)]).all():
            raise InputError(remedy)
        return moisture
