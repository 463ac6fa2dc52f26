"""Opens the lab's table, which has reading options of its own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nirmill.api.inputs import Sheet, as_file, as_path, is_frame
from nirmill_drivers.audience import note, option, respelling
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Hints, Table
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.ids import NO_IDS
from nirmill_drivers.formats.tables.table import table_of
from nirmill_drivers.keywords import given_for
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.lab.source import LabSource


def lab_source(lab: "Sheet | LabSource | None", options: Mapping[str, Any]) -> LabSource:
    """A hub gives a source that is ready, with the values that it keeps."""
    source = lab if isinstance(lab, LabSource) else LabSource(table=_read_lab(lab, options))
    return replace(source, **given_for(LabSource, options))


def with_lab(
    scans: Spectra, lab: "Sheet | LabSource | None", options: Mapping[str, Any]
) -> tuple[Spectra, LabSource]:
    """A table that is paired by row becomes columns of the scans."""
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
