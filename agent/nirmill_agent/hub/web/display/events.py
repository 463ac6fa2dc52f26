"""A station's recent events, together with the outages that only the hub can tell of."""

from collections.abc import Iterable
from typing import NamedTuple

from nirmill_agent.hub.store.stations import hub_time
from nirmill_agent.hub.web.display.language import _
from nirmill_agent.hub.web.display.stations import Station
from nirmill_agent.hub.web.display.text import duration, local_time
from nirmill_agent.protocol.events import Event
from nirmill_drivers.problems import Problem


class Happening(NamedTuple):
    """``time`` is a Unix time, by the hub's clock."""

    time: float
    kind: str
    message: str


def happenings(
    station: Station, events: Iterable[Event], outages: Iterable[tuple[float, float]]
) -> list[Happening]:
    """The newest first. An alarm's end can be recorded late, so health says if it stands."""
    standing = {alarm["code"] for alarm in station.health["alarms"]} if station.health else set()
    kinds = {
        "alarm": _("alarm"),
        "cleared": _("cleared"),
        "correction": _("correction"),
        "reference": _("reference"),
        "check": _("check"),
        "model": _("model"),
        "notice": _("notice"),
    }
    found = []
    for event in events:
        is_over = event["kind"] == "alarm" and event["code"] not in standing
        kind = _("alarm, now over") if is_over else kinds.get(event["kind"], event["kind"])
        found.append(Happening(hub_time([station.record], event), kind, Problem.within(event)))
        if event["kind"] in ("alarm", "cleared"):
            standing.discard(event["code"])
    for began, ended in outages:
        silence = _(
            "not heard from for {time}, since {start}",
            time=duration(ended - began),
            start=local_time(began, "to the minute"),
        )
        found.append(Happening(ended, _("back online"), silence))
    found.sort(key=lambda each: -each.time)
    if not station.record.online and station.record.heard:
        found.insert(
            0, Happening(station.record.heard, _("offline"), _("not heard from since then"))
        )
    return found
