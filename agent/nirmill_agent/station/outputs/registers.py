"""The Modbus register map: one decision as 16-bit words, the high word first."""

import math
import struct
from collections.abc import Iterator, Sequence
from enum import IntFlag

from nirmill_agent.protocol.results import Findings, LotProgress

DECISIONS = ("none", "pass", "fail", "inconclusive", "outlier", "invalid", "measured", "collected")
COILS = ("scan now", "acknowledge the decision, which then reads 0")
_SAMPLE_AT = 10
_SAMPLE_BYTES = 128
_VALUES_AT = 100
_WORDS_PER_VALUE = 6
_WORD = 1 << 16


class State(IntFlag):
    READY = 1
    ALARM = 2
    LOT_OPEN = 4
    CHECK_DUE = 8
    SIMULATED = 16


def registers(
    values: Sequence[str],
    uptime_s: float,
    state: State,
    lot: LotProgress | None,
    number: int,
    findings: Findings | None,
    sample: str | None,
    age_s: float,
) -> list[int]:
    """The last four arguments are of the decision; ``number`` counts the decisions.

    Without one, bin and id are 0 and the values NaN, so nothing old can be read.
    """
    head = [
        int(uptime_s) % _WORD,
        DECISIONS.index(findings["decision"]) if findings else 0,
        (findings and findings.get("bin")) or 0,
        int(min(age_s, _WORD - 1)),
        *divmod(number % _WORD**2, _WORD),
        int(state),
        min(lot["scans"], _WORD - 1) if lot else 0,
        (lot["needed"] or 0) if lot else 0,
    ]
    words = head + [0] * (_SAMPLE_AT - len(head)) + _words((sample or "").encode()[:_SAMPLE_BYTES])
    words += [0] * (_VALUES_AT - len(words))
    for name in values:
        part = findings["values"].get(name) if findings and findings["status"] == "ok" else None
        is_known = part and part["status"] == "ok"
        numbers = (
            (part["value"], part["low"], part["high"]) if part and is_known else [math.nan] * 3
        )
        words += _words(struct.pack(">3f", *numbers))
    return words


def register_map(values: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each register's address and meaning, in words."""
    yield "0", "heartbeat: rises each second; unsigned, and 0 follows 65535"
    yield "1", "decision: " + ", ".join(f"{code} {name}" for code, name in enumerate(DECISIONS))
    yield "2", "bin; 0 for none"
    yield "3", "age in seconds; unsigned, and 65535 for none"
    yield "4-5", "a number that changes with each new decision"
    flags = (
        f"{flag.value} {name.lower().replace('_', ' ')}" for name, flag in State.__members__.items()
    )
    yield "6", f"state, the sum of: {', '.join(flags)}"
    yield "7", "usable scans of the lot"
    yield "8", "scans that the lot needs"
    yield f"{_SAMPLE_AT}-{_SAMPLE_AT + _SAMPLE_BYTES // 2 - 1}", "sample id, as UTF-8"
    for index, name in enumerate(values):
        first = _VALUES_AT + index * _WORDS_PER_VALUE
        yield f"{first}-{first + _WORDS_PER_VALUE - 1}", f"{name}: value, low and high as float32"


def _words(content: bytes) -> list[int]:
    return [
        int.from_bytes(content[at : at + 2].ljust(2, b"\0")) for at in range(0, len(content), 2)
    ]
