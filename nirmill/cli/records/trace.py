from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.records.export import DataFolder
from nirmill_agent.model import Model
from nirmill_agent.protocol.wire import encode
from nirmill_agent.records.tables import reading
from nirmill_agent.records.trace import Tracer, trace_lines
from nirmill_drivers.errors import InputError, NirmillError


def trace(
    folder: DataFolder,
    sample: Annotated[str, typer.Argument(metavar="SAMPLE", help="A present or former id.")],
    model: Annotated[
        list[Path] | None, typer.Option(help="A model file to recompute with; a hub keeps none.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print everything, with scans and reference counts.")
    ] = False,
) -> None:
    """Show all that is recorded about a sample, and recompute its values from the stored scans.

    Exits with an error if a recomputed value differs from the recorded one.
    """
    with reading(folder) as database:
        traces = Tracer(database, folder, list(map(Model.load, model or []))).trace(sample)
    if not traces:
        raise InputError(f"{folder}: no result has the sample id {sample!r}; see nirmill export")
    if as_json:
        print(encode(traces).decode())
    else:
        print("\n\n".join("\n".join(trace_lines(each)) for each in traces))
    if any(again["outcome"] == "differs" for each in traces for again in each["recomputed"]):
        raise NirmillError(f"{folder}: a recorded value does not follow from its scan and model")
