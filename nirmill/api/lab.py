"""Opens the lab's table, which has reading options of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nirmill.api.calls import option_fields, options_of
from nirmill.api.inputs import Sheet, as_file, as_path, is_frame
from nirmill_drivers.audience import respelling
from nirmill_drivers.formats import Hints, Table
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.table import table_of
from nirmill_training.data.lab.source import LabSource


@dataclass(frozen=True)
class LabHints:
    """Each is the hint of the same name without ``lab_``, for the lab's file alone."""

    lab_id_column: str | None = field(
        default=None, metadata={"help": "The lab file's column of sample ids.", "metavar": "COL"}
    )
    lab_sheet: str | None = field(
        default=None, metadata={"help": "The one sheet of the lab's workbook.", "metavar": "NAME"}
    )
    lab_encoding: str | None = field(
        default=None,
        metadata={"help": "Of the lab file, if not that of the scans' files.", "metavar": "NAME"},
    )


def lab_source(
    lab: "Sheet | None", options: Mapping[str, Any], needs_all: bool = True
) -> LabSource:
    table = None if lab is None else _read_lab(lab, options)
    return LabSource(table, needs_all=needs_all, **options_of(LabSource, options))


def _read_lab(lab: Sheet, options: Mapping[str, Any]) -> Table:
    own_name = {name.removeprefix("lab_"): name for name in option_fields(LabHints)}
    given = {hint: options.get(name) for hint, name in own_name.items()}
    given["encoding"] = given["encoding"] or options.get("encoding")
    with respelling(own_name):
        hints = Hints(**given)
        if is_frame(lab):
            return table_of(as_file(lab, "the lab table"), replace(hints, encoding="utf-8"))
        return table_of(Source.read(as_path(lab, "a file or a pandas table")), hints)
