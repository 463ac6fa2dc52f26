"""Finds each scan's lab values, and brings them to the unit and moisture basis that was asked."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Table, numbers
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.lab_join import join_lab
from nirmill_training.wording import listing

CP_PER_RVU = 12.0


@dataclass(frozen=True)
class LabSource:
    """Where lab values come from, and how they were reported.

    Attributes
    ----------
    table : the lab's spreadsheet, if the values are not beside the scans
    rvu : whether viscosities are in RVU
    moisture : the moisture that the values refer to: a column's name, or a percentage
    needs_all : if not, it is enough that the lab measured one of the targets
    """

    table: Table | None = None
    rvu: bool = field(default=False, metadata={"help": "The lab's viscosities are in RVU, not cP."})
    lab_moisture: str | None = field(
        default=None,
        metadata={
            "help": "The moisture that the lab's values refer to, to convert to the model's basis.",
            "metavar": "COLUMN|PERCENT",
        },
    )
    needs_all: bool = True

    def values(
        self,
        scans: Spectra,
        names: Sequence[str],
        bases: Sequence[float | None],
        viscosities: Sequence[str] = (),
    ) -> Floats:
        """Return (scans, names), NaN where there is no value. ``bases`` are in % moisture."""
        rebased = [
            basis is not None and name not in viscosities
            for name, basis in zip(names, bases, strict=True)
        ]
        if any(rebased) != (self.lab_moisture is not None):
            raise InputError(
                "a moisture basis needs both --moisture-basis when training (the one to report "
                "on) and --lab-moisture (the column or percentage that the lab's values refer to)"
            )
        if self.rvu and not viscosities:
            raise InputError("--rvu is for viscosities; use it with --pasting or --unit TARGET=cP")
        lab = self.table
        tables: list[Spectra | Table] = [scans] if lab is None else [scans, lab]
        absent = [name for name in names if not any(find_column(each, name) for each in tables)]
        if absent and (self.needs_all or len(absent) == len(names)):
            raise no_column(tables[-1], absent[0])
        # Beside a lab file, the scans' own values are an earlier calibration's: already converted.
        values = _numbers(tables[-1], names)
        moisture = self._moisture(tables[-1], values[:, rebased])
        for column, (name, basis) in enumerate(zip(names, bases, strict=True)):
            if self.rvu and name in viscosities:
                values[:, column] *= CP_PER_RVU
            if basis is not None and rebased[column]:
                values[:, column] *= (100 - basis) / (100 - moisture)
        if lab is None:
            return values
        own = _numbers(scans, names)
        if (self.rvu or self.lab_moisture) and np.isfinite(own).any():
            note(f"Only the values in {lab.origin} were converted, not those beside the scans.")
        return self._join(scans, own, lab, values)

    def _moisture(self, table: Spectra | Table, converted: Floats) -> Floats:
        if self.lab_moisture is None or re.fullmatch(r"\d+\.?\d*", self.lab_moisture):
            moisture = np.full(len(table), float(self.lab_moisture or 0))
        elif find_column(table, self.lab_moisture):
            moisture = _numbers(table, [self.lab_moisture])[:, 0]
        else:
            raise no_column(table, self.lab_moisture)
        if np.any((moisture < 0) | (moisture >= 100)):
            raise InputError(f"--lab-moisture {self.lab_moisture}: moisture must be from 0 to 100%")
        lost = np.flatnonzero(np.isnan(moisture) & np.isfinite(converted).any(axis=1)).tolist()
        if lost:
            samples = listing([table.samples[row] for row in lost])
            note(f"{len(lost)} rows have no moisture, so their values are left out: {samples}")
        return moisture

    def _join(self, scans: Spectra, own: Floats, lab: Table, values: Floats) -> Floats:
        joined = join_lab(scans, own, lab, values)
        for ids, meaning in (
            (
                joined.unmatched_lab_rows,
                "lab rows are unmatched (no scan has that id, site and date)",
            ),
            (joined.unmatched_scans, "scanned samples are unmatched (no lab row)"),
            (joined.duplicates, "samples have duplicate lab rows, which count once"),
            (joined.conflicts, "samples have conflicting lab values, which are left out"),
        ):
            if ids:
                note(f"{len(ids)} {meaning}: {listing(ids, 50)}")
        if np.isnan(joined.values).all() and set(joined.unmatched_lab_rows) & set(scans.samples):
            raise InputError(
                f"{lab.origin}: the ids match, but the site or the date (or year) does not; "
                "correct that column, or rename it if it means something else, such as the crop"
            )
        if np.isnan(joined.values).all():
            raise InputError(
                f"{lab.origin}: no lab row matches a scan. Ids are compared as text, so check for "
                f"lost leading zeros: the lab has {listing(lab.samples, 3)}, "
                f"the scans {listing(scans.samples, 3)}"
            )
        return joined.values


def find_column(table: Spectra | Table, name: str) -> str | None:
    if name in table.columns:
        return name
    alike = [column for column in table.columns if column.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def no_column(table: Spectra | Table, name: str) -> InputError:
    if f"{name}_nir" in table.columns:
        remedy = f"'{name}_nir' holds the station's predictions; give the lab's file with --lab"
    elif close := difflib.get_close_matches(name, list(table.columns), 1):
        remedy = f"did you mean '{close[0]}'?"
    else:
        remedy = f"its columns are: {listing(list(table.columns), 20) or 'only spectra'}"
    return InputError(f"{table.origin}: there is no column '{name}'; {remedy}")


def cells(table: Spectra | Table, name: str) -> Sequence[str]:
    if (column := find_column(table, name)) is None:
        raise no_column(table, name)
    return table.columns[column]


def _numbers(table: Spectra | Table, names: Sequence[str]) -> Floats:
    values = np.full((len(table), len(names)), np.nan)
    for index, name in enumerate(names):
        if (column := find_column(table, name)) is None:
            continue
        printed_by_predict = {f"{column}_low", f"{column}_high", "status"} <= table.columns.keys()
        if printed_by_predict or re.search(r"_nir(_low|_high)?$", column, re.IGNORECASE):
            raise InputError(
                f"{table.origin}: column '{column}' holds nirmill's own predictions, which are "
                "not lab values; give the lab's file with --lab"
            )
        values[:, index] = numbers(table.columns[column], column, table.origin)
    return values
