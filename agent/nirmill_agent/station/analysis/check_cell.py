"""The control chart of a sealed check cell, which shows drift that fresh references hide."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nirmill_agent.model import Model
from nirmill_agent.protocol.health import CheckCell
from nirmill_agent.protocol.results import Result, reasons_of
from nirmill_agent.station.acquisition.sample import Scans, distance_au
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.journal.journal import Journal
from nirmill_drivers.arrays import Floats
from nirmill_drivers.problems import Problem

BASELINE_SCANS = 10
# Three sigma for a new point, when mean and spread come from ten: t(0.99865, 9) * sqrt(1.1).
_ACTION_SDS = 4.3
# Ten scans in a row understate the spread between days, so the limits have floors.
_LEAST_LIMIT_AU = 0.005
_LEAST_LIMIT_RMSECV = 0.5


class CheckChart:
    """The baseline is kept as spectra, so it stays valid when a model is replaced."""

    def __init__(self, journal: Journal, alarms: Alarms) -> None:
        self._journal = journal
        self._alarms = alarms
        self._review()

    @property
    def state(self) -> CheckCell | None:
        return self._stored().get("state")

    def restart(self) -> None:
        self._journal.store.save(check_cell={})
        self._review()

    def add(self, result: Result, scans: Scans, models: Iterable[Model]) -> str:
        """Chart a check scan, and say how it stands."""
        if result["status"] == "invalid" or scans.doubts:
            why = Problem.joined("; ", reasons_of(result))
            return Problem("not_charted", "the check scan was not charted: {why}", why=why)
        stored, setup = self._stored(), [scans.serial, scans.wavelengths_nm.round(3).tolist()]
        stored = stored if stored.get("setup") == setup else {}
        baseline, count = stored.get("baseline", []), stored.get("count", 0) + 1
        deviations: dict[str, float] = {}
        if len(baseline) < BASELINE_SCANS:
            baseline = [*baseline, scans.mean.tolist()]
            message = Problem(
                "baseline_scan",
                "check scan {number} of the {needed} that make the baseline",
                number=count,
                needed=BASELINE_SCANS,
            )
        else:
            deviations = _deviations(np.array(baseline, dtype=np.float64), scans, models)
            name = max(deviations, key=deviations.__getitem__)
            message = Problem(
                "check_cell_at",
                "the check cell's {name} is at {share:.0%} of its action limit",
                name=name,
                share=deviations[name],
            )
        deviation = max(deviations.values(), default=None)
        state = CheckCell(time=result["time"], scans=count, deviation=deviation)
        event = self._journal.draft_event(
            "check", "check_cell", message, seq=result["seq"], deviations=deviations
        )
        stored = {"setup": setup, "baseline": baseline, "count": count, "state": state}
        self._journal.add_events([event], check_cell=stored)
        self._review()
        return message

    def _stored(self) -> dict[str, Any]:
        return dict(self._journal.store.recall("check_cell", {}))

    def _review(self) -> None:
        has_drifted = self.state is not None and (self.state["deviation"] or 0) > 1
        message = Problem(
            "check_cell_drift",
            "the check cell reads beyond its action limit; clean the window, renew the "
            "references and scan it again; if that fails, have the instrument serviced",
        )
        self._alarms.set("check_cell", message if has_drifted else None)


def _deviations(baseline: Floats, scans: Scans, models: Iterable[Model]) -> dict[str, float]:
    """Return how far the spectrum and each target have moved, in action limits."""
    centre = baseline.mean(axis=0)
    usual_au = float(np.mean([distance_au(scan, centre) for scan in baseline]))
    limit_au = max(_ACTION_SDS * usual_au, _LEAST_LIMIT_AU)
    deviations = {"spectrum": distance_au(scans.mean, centre) / limit_au}
    rows = np.vstack([baseline, scans.mean])
    for model in models:
        predictions = model.predict(rows, scans.wavelengths_nm, None, [scans.serial] * len(rows))
        for target, card in model.card["targets"].items():
            values = np.array([each.values[target].value for each in predictions], dtype=np.float64)
            if np.isfinite(values).all():
                then = values[:-1]
                limit = max(_ACTION_SDS * then.std(ddof=1), _LEAST_LIMIT_RMSECV * card["rmsecv"])
                deviations[target] = float(abs(values[-1] - then.mean()) / max(limit, 1e-12))
    return deviations
