"""The JSON Schema of each message. ``python -m nirmill_agent.schemas`` writes the files."""

from pathlib import Path
from typing import Any

import msgspec

from nirmill_agent.protocol.commands import COMMANDS, Receipt, Reply
from nirmill_agent.protocol.health import Health, Status
from nirmill_agent.protocol.results import Event, Lot, Result, Spectrum

FOLDER = Path(__file__).parent

#: By file name: the topic, with ``-`` for the ``/`` below cmd.
SHAPES: dict[str, type] = {
    "result": Result,
    "latest": Result,
    "lot": Lot,
    "spectrum": Spectrum,
    "status": Status,
    "health": Health,
    "event": Event,
    "receipt": Receipt,
    "reply": Reply,
    **{f"cmd-{name}": command.shape for name, command in COMMANDS.items()},
}


def schema_of(name: str) -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    schema = msgspec.json.schema(SHAPES[name])
    top = schema["$defs"].pop(schema["$ref"].rpartition("/")[2])
    return {**dialect, **top, **({"$defs": schema["$defs"]} if schema["$defs"] else {})}
