"""Models that predict lab values, each with its interval."""

from collections.abc import Sequence
from operator import le

from nirmill_agent.model.card import slot_of
from nirmill_agent.model.kinds.base import Kind, Run
from nirmill_agent.model.prediction import Prediction, Value, reasons_for, status_of, worst
from nirmill_drivers.arrays import Floats


class RegressionKind(Kind):
    name = "regression"
    file_format = 2
    uses_lab_values = True
    stage_inputs = ("value",)

    @property
    def outputs(self) -> list[str]:
        return list(self.card["targets"])

    @property
    def stage_columns(self) -> list[str]:
        return self.outputs

    def predict(self, run: Run, absorbance: Floats, harvests: Sequence[str]) -> list[Prediction]:
        slots = self.card.get("harvest_slots")
        names = ["value", "low", "high", "flags", *(["distances"] if slots else [])]
        outputs = [output.tolist() for output in run(absorbance, names, harvests)]
        return list(map(self._prediction, harvests, *outputs))

    def invalid(self, reasons: list[str]) -> Prediction:
        blank = Value(None, None, None, "invalid")
        return Prediction("invalid", reasons, dict.fromkeys(self.outputs, blank))

    def _prediction(
        self,
        harvest: str,
        values: list[float],
        lows: list[float],
        highs: list[float],
        flags: list[int],
        distances: Sequence[float] = (),
    ) -> Prediction:
        targets, statuses = self.card["targets"], list(map(status_of, flags))
        reasons = reasons_for(dict(zip(targets, flags, strict=True))) if any(flags) else []
        if "invalid" in statuses:
            return self.invalid(reasons)
        is_new = [harvest not in it.get("harvests", [harvest]) for it in targets.values()]
        answers = map(Value, values, lows, highs, statuses, is_new)
        slots = self.card.get("harvest_slots")
        return Prediction(
            worst(statuses),
            reasons,
            dict(zip(targets, answers, strict=True)),
            is_ordinary=all(map(le, distances, slots["ordinary"][slot_of(slots, harvest)]))
            if slots
            else None,
        )
