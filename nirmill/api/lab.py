"""Reads what the functions that learn or check need: one product's scans, and the lab's table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nirmill.api.calls import as_path
from nirmill.api.inputs import Data, Sheet, as_file, is_frame
from nirmill.api.models import Model
from nirmill_drivers.audience import note, option, respelling
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Hints, Table, join
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.ids import NO_IDS
from nirmill_drivers.formats.tables.table import table_of
from nirmill_drivers.keywords import given_for
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.dataset import product_scans
from nirmill_training.data.lab.source import LabSource


def scans_for(model: Model, data: Data, options: Mapping[str, Any]) -> Spectra:
    """Read one product's scans, without a station's invalid and check-cell ones."""
    scans = join(model.read_parts(data, options), model.wavelengths_nm)
    return product_scans(scans, options.get("product"), model.runtime.kind.spans_products)


def require_named(model: Model, scans: Spectra) -> None:
    """Refuse scans without an instrument's name, where the model's readings depend on it."""
    is_unnamed = "" in scans.columns.get("instrument", [""])
    if is_unnamed and (why := model.runtime.foreign_instrument(None)):
        raise InputError(
            "name_the_instrument",
            "{origin}: {why} in a column 'instrument'",
            origin=scans.origin,
            why=why,
        )


def lab_source(lab: "Sheet | LabSource | None", options: Mapping[str, Any]) -> LabSource:
    """Read the lab's table. A hub passes a `LabSource` instead, with the values that it keeps."""
    source = lab if isinstance(lab, LabSource) else LabSource(table=_read_lab(lab, options))
    return replace(source, **given_for(LabSource, options))


def with_lab(
    scans: Spectra, lab: "Sheet | LabSource | None", options: Mapping[str, Any]
) -> tuple[Spectra, LabSource]:
    """Return the scans and the lab's source. A table paired by row becomes the scans' columns."""
    source = lab_source(lab, options)
    if not options.get("lab_by_row"):
        return scans, source
    if (table := source.table) is None or len(table) != len(scans):
        raise InputError(
            "lab_rows_differ",
            "{lab_by_row_option} needs a lab file with a row for each of the {n_scans} scans, "
            "and it has {n_table}; write n/a in a row without values",
            lab_by_row_option=option("lab_by_row", True),
            n_scans=len(scans),
            n_table=len(table or ()),
        )
    if twice := sorted(table.columns.keys() & scans.columns.keys()):
        raise InputError(
            "column_twice",
            "{origin}: the scans have a column '{column}' too; rename one",
            origin=table.origin,
            column=twice[0],
        )
    note(f"Paired {table.origin} with the scans by row.")
    return replace(scans, columns={**scans.columns, **table.columns}), replace(source, table=None)


def _read_lab(lab: "Sheet | None", options: Mapping[str, Any]) -> Table | None:
    if lab is None:
        return None
    own_name = {hint: f"lab_{hint}" for hint in ("id_column", "sheet", "encoding")}
    given = {hint: options.get(name) for hint, name in own_name.items()}
    given["encoding"] = given["encoding"] or options.get("encoding")
    given["id_column"] = NO_IDS if options.get("lab_by_row") else given["id_column"]
    with respelling(own_name):
        hints = Hints(**given)
        if is_frame(lab):
            return table_of(as_file(lab, "the lab table"), replace(hints, encoding="utf-8"))
        return table_of(Source.read(as_path(lab, "a file or a pandas table")), hints)
