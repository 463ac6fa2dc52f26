"""Notices when recent scans, each of which may pass the guards, have moved away as a group."""

from nirmill_agent.model.prediction import Prediction
from nirmill_agent.model.runtime import Model
from nirmill_drivers.problems import Problem

_WINDOW = 20
_LEAST_SAMPLES = 10
# About one known sample in five is not ordinary, so chance gives this share less than once in
# a thousand windows of ten. The warning stays until the share falls below the second figure.
_DRIFTED_SHARE = 0.7
_RECOVERED_SHARE = 0.5


class DriftWatch:
    """Follows one model's predictions for the latest samples."""

    def __init__(self, model: Model) -> None:
        self._name = ", ".join(model.outputs)
        self._recent: dict[object, bool] = {}
        self._has_drifted = False

    def add(self, prediction: Prediction, sample: str | None = None) -> None:
        """Count a scan. Those with one ``sample`` id count once, so one odd load is no drift."""
        if prediction.is_ordinary is None:
            return
        key = sample or object()
        self._recent.pop(key, None)
        self._recent[key] = not prediction.is_ordinary
        if len(self._recent) > _WINDOW:
            del self._recent[next(iter(self._recent))]
        needed = _RECOVERED_SHARE if self._has_drifted else _DRIFTED_SHARE
        n, n_unusual = len(self._recent), sum(self._recent.values())
        self._has_drifted = n >= _LEAST_SAMPLES and n_unusual / n >= needed

    def finding(self) -> str | None:
        """Describe the drift; None while recent scans are ordinary, or too few to tell."""
        if not self._has_drifted:
            return None
        return Problem(
            "drift",
            "recent scans drift from the calibration for {name} as a group; "
            "check the instrument, then send ten samples to the lab and adjust the model",
            name=self._name,
        )
