"""The report of a newly trained model, whatever its kind."""

from collections.abc import Callable
from typing import Any

from nirmill_agent.model.runtime import model_id
from nirmill_training.report import authenticity, identity, regression
from nirmill_training.report.page import render
from nirmill_training.tasks.task import Study

#: For each kind of model, what gives the values for the template of the same name.
_CONTENTS: dict[str, Callable[[Study[Any]], dict[str, Any]]] = {
    "regression": regression.contents,
    "authenticity": authenticity.contents,
    "identity": identity.contents,
}


def training_report(study: Study[Any], name: str, model_file: bytes) -> str:
    kind = study.card["kind"]
    shared = {"data": study.data, "suspects": study.suspects, "test_notes": study.test_notes}
    return render(f"{kind}.html", name, model_id(model_file), **shared, **_CONTENTS[kind](study))
