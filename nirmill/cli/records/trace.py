from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.records.source import Source, folder_of, open_records
from nirmill.cli.records.trace_text import trace_text
from nirmill_agent.model import Model
from nirmill_agent.protocol.wire import encode
from nirmill_agent.records.trace import Tracer, recompute_lots
from nirmill_drivers.errors import InputError, NirmillError


def trace(
    source: Source,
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
    models = list(map(Model.load, model or []))
    with open_records(source) as records:
        traces = Tracer(records, folder_of(source), models).trace(sample)
    if not traces:
        raise InputError(
            "sample_not_found",
            "no result there has the sample id {sample!r}; see nirmill export",
            sample=sample,
        )
    agreements = recompute_lots(traces)
    print(encode(traces).decode() if as_json else trace_text(traces, agreements))
    if any(again["outcome"] == "differs" for each in traces for again in each["recomputed"]):
        raise NirmillError(
            "value_not_reproduced", "a recorded value does not follow from its scan and model"
        )
    if "differs" in agreements.values():
        raise NirmillError(
            "lot_not_reproduced", "a lot's recorded value does not follow from its scans"
        )
