"""The options of the commands, as the fields of a form."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from nirmill_drivers.errors import InputError
from nirmill_drivers.spectra import AxisUnit, Quantity

_MAX_LENGTH = 500


class Question(NamedTuple):
    """The answer to a ``list`` has its items joined by semicolons."""

    label: str
    example: str = ""
    shape: Literal["text", "list", "tick", "count"] = "text"
    choices: tuple[str, ...] = ()


SCAN_FILES = {
    "quantity": Question("What the files hold", choices=tuple(Quantity)),
    "axis": Question("Unit of the axis", choices=tuple(AxisUnit)),
    "wavelengths": Question("First and last wavelength", "1100-2300"),
    "id_column": Question("Column of sample ids", "Sample"),
    "encoding": Question("Text encoding", "cp1251"),
    "sheet": Question("Sheet of the workbook"),
    "product": Question("Product to take from the files"),
}
LAB_FILE = {
    "lab_id_column": Question("Lab's column of sample ids", "Sample"),
    "lab_sheet": Question("Sheet of the lab's workbook"),
    "lab_encoding": Question("Encoding of the lab's file", "cp1251"),
    "lab_column": Question("Lab's headers", "protein=Eiweiß; ash=Asche", "list"),
    "lab_moisture": Question("Moisture that the lab's values refer to", "14, or a column", "list"),
    "lab_date": Question("Lab's column of dates", "Received, or none"),
    "rvu": Question("The lab's viscosities are in RVU", shape="tick"),
}
TARGETS = {
    "targets": Question("Values to predict", "protein; moisture", "list"),
    "unit": Question("Units", "%, or protein=%", "list"),
    "moisture_basis": Question("Moisture basis to report on", "12, or protein=12; ash=0", "list"),
    "pasting": Question("Predict a pasting curve", shape="tick"),
}
CLASSES = {
    "genuine": Question("Rows that are genuine", "brand=A"),
    "label": Question("Column of classes", "variety"),
}
METHOD = {
    "method": Question("Method", choices=("pls", "ipls", "sipls", "ann")),
    "preprocess": Question("Preprocessing", "snv,d1:15", "list"),
    "range": Question("Wavelengths to use", "950-1650"),
    "group": Question("Column of groups to hold out whole", "supplier"),
}
SAME_BASIS = {
    "same_basis": Question("The lab's unit and basis are right; the bias is real", shape="tick")
}
ADJUSTMENT = {"slope": Question("Correct the slope freely", shape="tick"), **SAME_BASIS}
SELECTION = {
    "count": Question("Samples that teach most", shape="count"),
    "random": Question("Samples at random", shape="count"),
    "days": Question("From the last days", shape="count"),
}
USE = {
    "use_all": Question("Learn from all samples, and hold none back to compare", shape="tick"),
    "files_only": Question("Leave out the scans stored in the hub", shape="tick"),
}

_TRAINING = TARGETS | CLASSES | SCAN_FILES | LAB_FILE | METHOD | SAME_BASIS | USE
#: What each kind of job can be told.
OF_JOB: dict[str, dict[str, Question]] = {
    "select": SELECTION,
    "lab": TARGETS | LAB_FILE,
    "check": SAME_BASIS,
    "adjust": ADJUSTMENT | {"use_all": USE["use_all"]},
    "train": _TRAINING,
}
EVERY = _TRAINING | ADJUSTMENT | SELECTION


def spell(name: str, value: object = None) -> str:
    """Name an option as its field, with what to enter there."""
    label = EVERY[name].label if name in EVERY else name.replace("_", " ")
    if value is None or value is True:
        return f"“{label}”"
    return f"“{label}”: {'; '.join(map(str, value)) if isinstance(value, list) else value}"


def named_in(message: str) -> list[str]:
    return [name for name in EVERY if spell(name) in message]


def checked(kind: str, typed: Mapping[str, object]) -> dict[str, str]:
    """Return the filled fields that this kind of job takes."""
    answers = {}
    for name, question in OF_JOB.get(kind, {}).items():
        if text := str(typed.get(name, "")).strip():
            if len(text) > _MAX_LENGTH or not text.isprintable():
                raise InputError(f"{spell(name)} takes at most {_MAX_LENGTH} printable characters")
            if question.shape == "count" and not (text.isdecimal() and len(text) < 5):
                raise InputError(f"{spell(name)} takes a whole number below 10,000")
            answers[name] = text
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
