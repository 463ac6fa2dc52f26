"""How far a product that collects has come towards its first model."""

from collections import Counter
from typing import NamedTuple

from nirmill_agent.hub.store.calibrations import jobs, lab_values, models
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records.search import LOADS, Listing
from nirmill_agent.records.rows import Search

#: With fewer, an error says more about chance than about the model.
FEWEST_SAMPLES = 20
_MOST_COUNTED = 100_000


class Progress(NamedTuple):
    """``analysed`` counts by target. ``candidate`` is the newest model that is not rejected."""

    scanned: int
    analysed: Counter[str]
    candidate: models.Record | None
    fewest: int = FEWEST_SAMPLES


def progress(view: View, place: Place) -> Progress:
    collected = Search(*place[:3], decision="collected", only_holding=True, only_loads=True)
    open_ones = (it for it in models.newest(view, place) if it.is_approved or not it.approval)
    scanned = Listing(view, LOADS, collected).total(_MOST_COUNTED)
    return Progress(scanned, analysed(view, place), next(open_ones, None))


def analysed(view: View, place: Place) -> Counter[str]:
    return Counter(it.target for it in reversed(lab_values.newest(view, place)) if it.scans)


def trainable(view: View, place: Place) -> list[str]:
    return [name for name, count in analysed(view, place).items() if count >= FEWEST_SAMPLES]


def targets(view: View, place: Place) -> dict[str, models.Target]:
    """The targets of the lab values, each in its first unit; without any, those asked for."""
    kept = {
        it.target: models.Target(it.unit, it.moisture_basis)
        for it in lab_values.newest(view, place)
    }
    lists = jobs.newest(view, place, 1, kind="select", state="done")
    asked = ",".join(job.request.answers.get("targets", "") for job in lists).replace(";", ",")
    names = filter(None, map(str.strip, asked.split(",")))
    return dict(sorted(kept.items())) or dict.fromkeys(names, models.Target(None, None))
