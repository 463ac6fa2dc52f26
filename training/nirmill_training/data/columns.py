"""Finds a named column of scans or of the lab's table."""

import difflib
import re
from collections.abc import Sequence

from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Table
from nirmill_drivers.problems import Problem
from nirmill_drivers.spectra import Spectra
from nirmill_training.wording import listing


def find_column(table: Spectra | Table, name: str) -> str | None:
    if name in table.columns:
        return name
    alike = [column for column in table.columns if column.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def cells(table: Spectra | Table, name: str) -> Sequence[str]:
    if (column := find_column(table, name)) is None:
        raise no_column(table, name)
    return table.columns[column]


def cells_about(table: Spectra | Table, word: str) -> Sequence[str]:
    """Return the first column with this word in its header, as in ``Mill site``; else blanks."""
    named = (it for name, it in table.columns.items() if word in re.split(r"[\W_]", name.lower()))
    return next(named, [""] * len(table))


def no_column(table: Spectra | Table, name: str, other_remedy: str = "") -> InputError:
    if f"{name}_nir" in table.columns:
        other_remedy = ""
        remedy = Problem(
            "column_is_prediction",
            "'{name}_nir' holds the station's predictions; give the lab's file with {lab_option}",
            name=name,
            lab_option=option("lab"),
        )
    elif close := difflib.get_close_matches(name, list(table.columns), 1):
        remedy = Problem("similar_column", "did you mean '{column}'?", column=close[0])
    else:
        names = listing(list(table.columns), 20) or "only spectra"
        remedy = Problem("other_columns", "its columns are: {names}.", names=names)
    return InputError(
        "no_such_column",
        "{origin}: there is no column '{name}'; {remedy}",
        origin=table.origin,
        name=name,
        remedy=Problem.joined("", [remedy, other_remedy]),
    )
