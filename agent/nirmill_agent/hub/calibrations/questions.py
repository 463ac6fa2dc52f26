"""The options of the commands, as the fields of a form."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from nirmill_agent.codes import plain_text
from nirmill_agent.model import operations
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Hints
from nirmill_drivers.keywords import keywords_of
from nirmill_drivers.text import one_line, tidied

Shape = Literal["text", "list", "tick", "count"]
_MAX_LENGTH = 500


class Question(NamedTuple):
    """The answer to a ``list`` has its items joined by semicolons."""

    label: str
    example: str = ""
    shape: Shape = "text"
    choices: tuple[str, ...] = ()


def _asked(*groups: type) -> dict[str, Question]:
    """Return a field for each of their options that has a label."""
    shapes: dict[type, Shape] = {bool: "tick", int: "count"}
    return {
        name: Question(
            it.label,
            it.example,
            "list" if it.is_repeatable else shapes.get(type(it.default), "text"),
            it.choices,
        )
        for name, it in keywords_of(*groups).items()
        if it.label
    }


SCAN_FILES = _asked(Hints, operations.Product, operations.Harvest)
LAB_FILE = _asked(operations.LabHints, operations.LabTerms)
#: Stored scans have no order to pair rows by.
LAB_VALUES = {name: it for name, it in LAB_FILE.items() if name != "lab_by_row"}
TARGETS = _asked(operations.Targets)
CLASSES = _asked(operations.Genuine, operations.Label)
METHOD = _asked(operations.Regression)
SAME_BASIS = _asked(operations.SameBasis)
ADJUSTMENT = _asked(operations.Adjustment, operations.SameBasis)
SELECTION = _asked(operations.Selection) | {"days": Question("From the last days", shape="count")}
RING = {
    "ids": Question("The samples' ids begin with", "RING", "list"),
    "days": SELECTION["days"],
} | _asked(operations.Suspected)
USE = {
    "use_all": Question("Learn from all samples, and hold none back to compare", shape="tick"),
    "files_only": Question("Leave out the scans stored in the hub", shape="tick"),
}

_TRAINING = TARGETS | CLASSES | SCAN_FILES | LAB_FILE | METHOD | SAME_BASIS | USE
#: What each kind of job can be told.
OF_JOB: dict[str, dict[str, Question]] = {
    "select": SELECTION | {"targets": TARGETS["targets"]},
    "lab": TARGETS | LAB_VALUES,
    "check": SAME_BASIS,
    "adjust": ADJUSTMENT | {"use_all": USE["use_all"]},
    "train": _TRAINING,
    "ring": RING,
    "explore": {"days": SELECTION["days"]} | _asked(operations.Exploration),
}
EVERY = _TRAINING | ADJUSTMENT | SELECTION | RING


def spell(name: str, value: object = None) -> str:
    """Name an option as its field, with what to enter there."""
    label = EVERY[name].label if name in EVERY else name.replace("_", " ")
    if value is None or value is True:
        return f"“{label}”"
    return f"“{label}”: {'; '.join(map(str, value)) if isinstance(value, list) else value}"


def checked(kind: str, typed: Mapping[str, object]) -> dict[str, str]:
    """Return the filled fields that this kind of job takes."""
    answers = {}
    for name, question in OF_JOB.get(kind, {}).items():
        if tidied(text := str(typed.get(name, "")).strip()):
            # It may name a file's column or product, so its own spaces stay.
            plain_text(text, spell(name), _MAX_LENGTH)
            if question.shape == "count" and not (text.isdecimal() and len(text) < 5):
                raise InputError(
                    "not_a_count", "{option} takes a whole number below 10,000", option=spell(name)
                )
            answers[name] = one_line(text)
    return answers


def keywords(answers: Mapping[str, str], *groups: Iterable[str]) -> dict[str, Any]:
    """Turn the answers to some groups of questions into arguments of the Python interface."""
    names = (name for group in groups for name in group if name in answers)
    return {name: _value(EVERY[name], answers[name]) for name in names}


def _value(question: Question, text: str) -> object:
    if question.shape == "list":
        return [item.strip() for item in text.split(";") if item.strip()]
    if question.shape == "count":
        return int(text)
    return question.shape == "tick" or text
