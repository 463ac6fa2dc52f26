"""All stations at a glance, the worst first. Twelve fit on a wall display."""

import time
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from starlette.datastructures import FormData

from nirmill_agent.hub.store import stations
from nirmill_agent.hub.store.database import Address, View
from nirmill_agent.hub.store.records import failures
from nirmill_agent.hub.store.records.failures import Failure
from nirmill_agent.hub.web.display import charts
from nirmill_agent.hub.web.display.charts import Chart
from nirmill_agent.hub.web.display.language import _, ngettext
from nirmill_agent.hub.web.display.stations import Station
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.stations.lookup import STATION, as_shown
from nirmill_agent.records.rows import Row
from nirmill_agent.results.limits import decision_of

routes = Routes()

# Beyond this many, the cards leave out their trends to stay quick.
_SMALL_FLEET = 12
_MOST_CARDS = 60
_TREND_RESULTS = 60
_FAILURES_SHOWN = 2
# A card keeps its place this long after its trouble ends, so that the wall holds still.
_HOLD_S = 600.0
_BAD_FIRST = ("fail", "invalid", "outlier", "inconclusive")


class Standing(IntEnum):
    DOWN = 0
    NEEDS_ATTENTION = 1
    FINE = 2


class Card(NamedTuple):
    """``failed`` has the newest of the station's failures."""

    station: Station
    failed: dict[Failure, Row]
    trend: list[Chart]


@routes.page("/", "fleet", role="viewer", menu=lambda: _("Fleet"), live=True)
def fleet(visit: Visit, view: View) -> Context:
    records = stations.stations(view)
    site = visit.params.get("site")
    found = as_shown(visit, view, [each for each in records if not site or each.site == site])
    shown = _in_order(visit, found)[:_MOST_CARDS]
    is_small = len(found) <= _SMALL_FLEET
    counts = Counter(map(_standing, found))
    lots = failures.lots_of(view, [it for each in shown for it in each.failures[:_FAILURES_SHOWN]])

    def card(station: Station) -> Card:
        failed = {it: lots[it] for it in station.failures[:_FAILURES_SHOWN] if it in lots}
        return Card(
            station, failed, _trend(visit, view, station) if is_small and not failed else []
        )

    return {
        "cards": list(map(card, shown)),
        "count": len(found),
        "down": counts[Standing.DOWN],
        "needing_attention": counts[Standing.NEEDS_ATTENTION],
        "sites": sorted({each.site for each in records}),
        "site": site,
    }


@routes.form("/failures/{site}/{station}", role="operator", back="/")
@routes.form("/stations/{site}/{station}/failures/seen", role="operator", back=STATION)
def acknowledge(visit: Visit, form: FormData) -> str:
    """The form names those that its page showed, so that a later failure is not missed."""
    site, name = address = visit.params["site"], visit.params["station"]
    with visit.writing() as connection:
        view = View(connection, visit.account.sites)
        standing = failures.unacknowledged(view, address).get(address, [])
        seen = [it for it in standing if it.key in form.getlist("failure")]
        failures.acknowledge(connection, seen)
        for lot in failures.lots_of(view, seen).values():
            detail = f"{name}: {lot.sample or 'a lot without id'}"
            visit.audit(connection, "acknowledged failure", detail, site)
    return ngettext(
        "Acknowledged {n:,} failure at {name}",
        "Acknowledged {n:,} failures at {name}",
        len(seen),
        name=name,
    )


def _standing(station: Station) -> Standing:
    if station.trouble:
        return Standing.DOWN
    is_troubled = station.alarms or station.is_stale or _decision_rank(station) < len(_BAD_FIRST)
    return Standing.NEEDS_ATTENTION if is_troubled else Standing.FINE


def _decision_rank(station: Station) -> int:
    """Rank its failures or present decision; 0 is the worst."""
    if station.failures:
        return 0
    lead = station.lead
    decision = decision_of(lead.findings) if lead and not lead.probing else None
    return _BAD_FIRST.index(decision) if decision in _BAD_FIRST else len(_BAD_FIRST)


def _in_order(visit: Visit, found: Sequence[Station]) -> list[Station]:
    """Worst first. An open page sorts its cards again only when one's standing changes."""
    troubled: dict[Address, float] = visit.memory.setdefault("troubled", {})
    by_address = {station.record.address: station for station in found}
    held = {}
    for address, station in by_address.items():
        held[address] = _standing(station)
        if held[address] != Standing.FINE:
            troubled[address] = time.monotonic()
        elif address in troubled and time.monotonic() - troubled[address] < _HOLD_S:
            held[address] = Standing.NEEDS_ATTENTION

    def rank(address: Address) -> tuple[Standing, Standing, int]:
        return held[address], _standing(by_address[address]), _decision_rank(by_address[address])

    if held != visit.memory.get("held"):
        visit.memory.update(held=held, order=sorted(held, key=rank))
    return [by_address[address] for address in visit.memory["order"]]


def _trend(visit: Visit, view: View, station: Station) -> list[Chart]:
    """The last samples' first value, worked out again only after a new result."""
    latest: Row | None = station.record.latest
    if latest is None:
        return []
    drawn: dict[str, tuple[int, list[Chart]]] = visit.memory.setdefault("trends", {})
    key = f"{station.site}/{station.name}"
    if key not in drawn or drawn[key][0] != latest.id:
        recent = stations.recent(view, station.record, _TREND_RESULTS)
        product = latest.message["product"]
        rows = [row for row in recent if row.holds and row.message["product"] == product]
        times = [charts.unix_time(row.message) for row in (latest, *rows)]
        window = charts.Window(min(*times, max(times) - 60), max(times))
        drawn[key] = latest.id, charts.trends(latest.message, rows, window, at_most=1)
    return drawn[key][1]
