"""Opens the lab's table, which has reading options of its own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nirmill.api.inputs import Sheet, as_file, as_path, is_frame
from nirmill_agent.model.operations import LabHints
from nirmill_drivers.audience import respelling
from nirmill_drivers.formats import Hints, Table
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.table import table_of
from nirmill_drivers.keywords import given_for, keywords_of
from nirmill_training.data.lab.source import LabSource


def lab_source(lab: "Sheet | LabSource | None", options: Mapping[str, Any]) -> LabSource:
    """A hub gives a source that is ready, with the values that it keeps."""
    source = lab if isinstance(lab, LabSource) else LabSource(table=_read_lab(lab, options))
    return replace(source, **given_for(LabSource, options))


def _read_lab(lab: "Sheet | None", options: Mapping[str, Any]) -> Table | None:
    if lab is None:
        return None
    own_name = {name.removeprefix("lab_"): name for name in keywords_of(LabHints)}
    given = {hint: options.get(name) for hint, name in own_name.items()}
    given["encoding"] = given["encoding"] or options.get("encoding")
    with respelling(own_name):
        hints = Hints(**given)
        if is_frame(lab):
            return table_of(as_file(lab, "the lab table"), replace(hints, encoding="utf-8"))
        return table_of(Source.read(as_path(lab, "a file or a pandas table")), hints)
