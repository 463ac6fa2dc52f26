"""Models that say whether a scan is of the genuine product."""

from collections.abc import Sequence

from nirmill_agent.model.harvest import When
from nirmill_agent.model.kinds.base import Kind, Run
from nirmill_agent.model.prediction import Authenticity, Prediction, reasons_for, status_of
from nirmill_drivers.arrays import Floats


def fakes_are_products(genuine: str | None) -> bool:
    """Whether the rule that names the genuine rows makes other products the known fakes."""
    return (genuine or "").casefold().startswith("product=")


class AuthenticityKind(Kind):
    name = "authenticity"
    stage_inputs = ("score",)

    @property
    def outputs(self) -> list[str]:
        entry = self.card.get("authenticity", {})
        return [entry["name"]] if "name" in entry else []

    @property
    def classes(self) -> list[str]:
        return ["genuine", "suspect"]

    @property
    def spans_products(self) -> bool:
        return fakes_are_products(self.card["authenticity"].get("genuine"))

    def predict(self, run: Run, absorbance: Floats, whens: Sequence[When]) -> list[Prediction]:
        scores, flags = run(absorbance, ("score", "flags"))
        return list(map(self._prediction, scores.ravel().tolist(), flags.ravel().tolist()))

    def invalid(self, reasons: list[str]) -> Prediction:
        return Prediction("invalid", reasons, {}, Authenticity(None, None))

    def _prediction(self, score: float, flags: int) -> Prediction:
        status, reasons = status_of(flags), reasons_for({"": flags})
        if status == "invalid":
            return self.invalid(reasons)
        verdict = Authenticity("genuine" if score <= 1 and not flags else "suspect", score)
        return Prediction(status, reasons, {}, verdict)
