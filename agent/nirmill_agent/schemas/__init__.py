"""The JSON Schema of each message. ``python -m nirmill_agent.schemas`` writes the files."""

import json
from pathlib import Path
from typing import Any

import msgspec

from nirmill_agent import messages
from nirmill_agent.rollout import protocol

FOLDER = Path(__file__).parent

#: By file name: the topic, with ``-`` for the ``/`` below cmd.
SHAPES: dict[str, type] = {
    "result": messages.Result,
    "latest": messages.Result,
    "spectrum": messages.Spectrum,
    "status": messages.Status,
    "health": messages.Health,
    "event": messages.Event,
    "receipt": messages.Receipt,
    "reply": messages.Reply,
    "cmd-replay": messages.ReplayCommand,
    "cmd-scan": messages.ScanCommand,
    "cmd-label": messages.LabelCommand,
    "cmd-reference": messages.ReferenceCommand,
    "cmd-correct": messages.CorrectCommand,
    "cmd-push": protocol.PushCommand,
    "cmd-chunk": protocol.ChunkCommand,
}


def schema_of(name: str) -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    schema = msgspec.json.schema(SHAPES[name])
    top = schema["$defs"].pop(schema["$ref"].rpartition("/")[2])
    return {**dialect, **top, **({"$defs": schema["$defs"]} if schema["$defs"] else {})}


def write_schemas() -> None:
    for name in SHAPES:
        (FOLDER / f"{name}.json").write_text(json.dumps(schema_of(name), indent=2) + "\n")
