"""Models that say which of several classes a scan is."""

import unicodedata
from collections.abc import Sequence

from nirmill_agent.model.harvest import When
from nirmill_agent.model.kinds.base import Kind, Run
from nirmill_agent.model.prediction import Identity, Prediction, reasons_for, status_of
from nirmill_drivers.arrays import Floats


def class_key(label: str) -> str:
    """Labels that differ only in case, spacing or how a letter is encoded name one class."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


class IdentityKind(Kind):
    name = "identity"
    file_format = 2
    stage_inputs = ("probabilities", "class_distance")

    @property
    def outputs(self) -> list[str]:
        return [self.card["identity"]["name"]] if "identity" in self.card else []

    @property
    def classes(self) -> list[str]:
        return self.card["identity"]["classes"]

    @property
    def stage_columns(self) -> list[str]:
        return [*self.classes, "class_distance"]

    @property
    def spans_products(self) -> bool:
        return True

    def predict(self, run: Run, absorbance: Floats, whens: Sequence[When]) -> list[Prediction]:
        outputs = run(absorbance, ("probabilities", "candidates", "flags"))
        return list(map(self._prediction, *(output.tolist() for output in outputs)))

    def invalid(self, reasons: list[str]) -> Prediction:
        return Prediction("invalid", reasons, {}, identity=Identity(None, None, []))

    def _prediction(
        self, probabilities: list[float], is_candidate: list[int], flags: list[int]
    ) -> Prediction:
        status, reasons = status_of(flags[0]), reasons_for({"": flags[0]})
        if status == "invalid":
            return self.invalid(reasons)
        classes = self.classes
        ranked = sorted(range(len(classes)), key=probabilities.__getitem__, reverse=True)
        candidates = [classes[number] for number in ranked if is_candidate[number]]
        identity = Identity(classes[ranked[0]], probabilities[ranked[0]], candidates)
        return Prediction(
            status, reasons, {}, identity=identity if status == "ok" else identity.doubted()
        )
