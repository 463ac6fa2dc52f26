"""Findings and rules in a few words, for tests of what follows a prediction."""

import tomllib

import msgspec

from nirmill_agent.results.rules import Rules


def rules(text):
    return msgspec.convert(tomllib.loads(text), Rules)


def value(number, half=0.5, status="ok", **more):
    ends = (None, None) if number is None else (number - half, number + half)
    part = {"value": number, "low": ends[0], "high": ends[1], "unit": "%", "status": status}
    return part | {"model": "0a0a0a0a"} | more


def findings(status="ok", verdict=None, candidates=None, **values):
    """Each of ``values`` is a number, or a `value`."""
    found = {
        "status": status,
        "reasons": [] if status == "ok" else [f"it is {status}"],
        "values": {
            name: part if isinstance(part, dict) else value(part, status=status)
            for name, part in values.items()
        },
        "authenticity": {},
    }
    if verdict:
        score = 0.5 if verdict == "genuine" else 2.0
        found["authenticity"]["brand"] = {"verdict": verdict, "score": score, "model": "1b1b1b1b"}
    if candidates:
        part = {"identity": candidates[0], "probability": 0.8, "candidates": candidates}
        found["identity"] = {"variety": part | {"model": "2c2c2c2c"}}
    return found
