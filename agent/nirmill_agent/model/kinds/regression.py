"""Models that predict lab values, each with its interval."""

from collections.abc import Sequence
from operator import le

import numpy as np

from nirmill_agent.model.card import slot_of
from nirmill_agent.model.checks import Cover, covers_of
from nirmill_agent.model.harvest import When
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

    def predict(self, run: Run, absorbance: Floats, whens: Sequence[When]) -> list[Prediction]:
        covers = covers_of(self.checks, whens)
        names = ["value", "low", "high", "flags", *["distances"] * ("harvest_slots" in self.card)]
        outputs = run(absorbance, names, [cover.harvest for cover in covers])
        if any(cover.ended for cover in covers):
            # After its check has ended, a scan keeps the correction, but gets the interval and
            # the guard limits of an unchecked one.
            ended = np.array([[name in it.ended for name in self.outputs] for it in covers])
            value, low, high, flags = outputs[:4]
            middle, wide, other_flags = run(absorbance, ("value", "high", "flags"))
            added = ended * np.maximum((wide - middle) - (high - value), 0)
            outputs[1:4] = low - added, high + added, flags * ~(ended & (other_flags == 0))
        return list(map(self._prediction, covers, *(output.tolist() for output in outputs)))

    def invalid(self, reasons: list[str]) -> Prediction:
        blank = Value(None, None, None, "invalid")
        return Prediction("invalid", reasons, dict.fromkeys(self.outputs, blank))

    def _prediction(
        self,
        cover: Cover,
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
        slots = self.card.get("harvest_slots")
        is_unchecked = [bool(slots) and name not in cover.checked for name in targets]
        answers = map(Value, values, lows, highs, statuses, is_unchecked)
        return Prediction(
            worst(statuses),
            reasons,
            dict(zip(targets, answers, strict=True)),
            is_ordinary=all(map(le, distances, slots["ordinary"][slot_of(slots, cover.harvest)]))
            if slots
            else None,
        )
