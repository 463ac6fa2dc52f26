"""Ring tests: how the instruments of a product agree, now and before."""

from collections.abc import Sequence
from typing import Any

from nirmill_agent.hub.calibrations import fleet
from nirmill_agent.hub.store.calibrations import jobs, models
from nirmill_agent.hub.store.calibrations.jobs import Job
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.calibrations import common

routes = Routes()

_JOBS_READ = 50
_EARLIER_SHOWN = 6


@routes.page(f"{common.HOME}/ring", "calibration_ring", role="viewer")
def calibration_ring_page(visit: Visit, view: View) -> Context:
    context = common.context_of(visit, view)
    own = context["it"]
    stations = [own, *fleet.others(view, own)]
    found = (jobs.newest(view, it.place, _JOBS_READ, kind="ring", state="done") for it in stations)
    tests = sorted((job for each in found for job in each), key=lambda job: job.id)
    return context | {
        "record": models.load(view, own.place, own.active),
        "stations": stations,
        "last": tests[-1] if tests else None,
        "last_home": common.url_of(tests[-1].place) if tests else None,
        "rows": rows_of(tests),
    }


def rows_of(tests: Sequence[Job]) -> list[dict[str, Any]]:
    """Return the last ring test's rows, each with the earlier ones of its instrument and target.

    Of a test that was run again, the first figures stand: later ones may follow its correction.
    An instrument that no other agrees with is only believed for want of a better one.
    """
    rows: list[dict[str, Any]] = []
    history: dict[object, dict[object, dict[str, Any]]] = {}
    for job in (it for it in tests if it.kind == "ring"):
        rows = [dict(zip(job.outcome.header, row, strict=True)) for row in job.outcome.rows]
        kept = {row["instrument"] for row in rows if row["advice"] == "keep"}
        for row in rows:
            row["advice"] = "unconfirmed" if kept == {row["instrument"]} else row["advice"]
            own = history.setdefault((row["instrument"], row["target"]), {})
            earlier = [it for it in own.values() if it["test"] != row["test"]]
            row["earlier"] = earlier[-_EARLIER_SHOWN:]
            own.setdefault(row["test"], row)
    return rows
