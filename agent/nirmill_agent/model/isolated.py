"""Tests a model's file in a process of its own.

onnxruntime never gives its memory back, and a file that crashes or hangs it must not stop a hub.
"""

import json
import subprocess
import sys

from nirmill_agent.model.card import Card, ModelError
from nirmill_agent.model.runtime import Model
from nirmill_drivers.problems import Problem

_TIMEOUT_S = 120.0


def card_if_sound(content: bytes, name: str) -> Card:
    """Return the card of a model that passes its self-test, or raise what `Model` would."""
    try:
        answer = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=json.dumps(name).encode() + b"\n" + content,
            stdout=subprocess.PIPE,
            timeout=_TIMEOUT_S,
            check=True,
        )
    except subprocess.SubprocessError:
        raise ModelError(
            "self_test_unfinished",
            "{name}: the model's self-test crashed or did not end; copy the file again, or retrain",
            name=name,
        ) from None
    said = json.loads(answer.stdout)
    if "problem" in said:
        raise ModelError(Problem.read(said["problem"]))
    card: Card = said["card"]
    return card


def _answer() -> None:
    name = json.loads(sys.stdin.buffer.readline())
    try:
        json.dump({"card": Model(sys.stdin.buffer.read(), name).card}, sys.stdout)
    except ModelError as error:
        json.dump({"problem": error.problem.stated}, sys.stdout)


if __name__ == "__main__":
    _answer()
