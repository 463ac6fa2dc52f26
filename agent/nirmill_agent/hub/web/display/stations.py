"""How a station stands now, what its page and card lead with, and its recent events."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlencode

from nirmill_agent.hub.store.records.failures import Failure
from nirmill_agent.hub.store.stations import StationRecord, hub_time
from nirmill_agent.hub.web.display.language import _
from nirmill_agent.hub.web.display.text import duration, local_time, path
from nirmill_agent.protocol.health import Health
from nirmill_agent.protocol.results import Event, Findings, LotProgress
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.records.rows import Row, is_unstored
from nirmill_drivers.problems import Problem

CLOCK_TOLERANCE_S = 120.0


class Lead(NamedTuple):
    """What a page or card shows first: a result, a closed lot or a stream's average.

    While a lot is ``probing``, it is the last probe. Only a closed lot has a ``key``.
    """

    findings: Findings
    sample: str | None
    product: str | None
    url: str
    what: str = ""
    probing: LotProgress | None = None
    key: str | None = None

    @classmethod
    def of_result(cls, row: Row) -> "Lead":
        return cls(row.message, row.sample, row.message["product"], f"/results/{row.id}")

    @classmethod
    def of_lot(cls, row: Row) -> "Lead":
        lot = row.message
        return cls(lot, row.sample, lot["product"], lot_path(row), _("lot"), key=lot["id"])


def lot_path(row: Row) -> str:
    """A single result has no row among the lots, so its key finds it."""
    lot = row.message
    if is_unstored(lot):
        return path("stations", lot["site"], lot["station"], "lots", lot["id"])
    return f"/lots/{row.id}"


class Trouble(NamedTuple):
    """Why a station gives no results."""

    word: str
    why: str


@dataclass(frozen=True)
class Station:
    """``single`` is the latest result as a lot, if it is a load by itself and has an id."""

    record: StationRecord
    stale_after_s: float
    failures: Sequence[Failure] = ()
    single: Row | None = None

    @property
    def site(self) -> str:
        return self.record.site

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def health(self) -> Health | None:
        return self.record.health

    @property
    def silent_s(self) -> float:
        return time.time() - self.record.heard if self.record.heard else 0

    @property
    def simulated(self) -> bool:
        latest = self.record.latest and self.record.latest.message
        return any(part["simulated"] for part in (self.health, latest) if part)

    @property
    def clock_is_wrong(self) -> bool:
        return abs(self.record.clock_behind_s) > CLOCK_TOLERANCE_S

    @property
    def now(self) -> float:
        """The Unix time that the station would give a result."""
        return time.time() - (self.record.clock_behind_s if self.clock_is_wrong else 0)

    @cached_property
    def age_s(self) -> float | None:
        """The age of the latest result; None if its time lies in the future."""
        if self.record.latest is None:
            return None
        age_s = self.now - parse_time(self.record.latest.message["time"]).timestamp()
        return None if age_s < -CLOCK_TOLERANCE_S else max(age_s, 0)

    @property
    def alarms(self) -> list[str]:
        raised = list(map(Problem.within, self.health["alarms"])) if self.health else []
        return [*self.record.warnings.values(), *raised]

    @property
    def trouble(self) -> Trouble | None:
        if not self.record.online:
            why = _("Not heard from; check its power and network.")
            since = _(
                "Not heard from for {time}; check its power and network.",
                time=duration(self.silent_s),
            )
            return Trouble(_("Offline"), since if self.silent_s else why)
        if self.health and not self.health["instrument"]["connected"]:
            why = _("The instrument does not answer; check its cable.")
            return Trouble(_("Instrument down"), why)
        if self.health and not self.health["scanning"]:
            return Trouble(_("Not scanning"), next(iter(self.alarms), ""))
        return None

    @property
    def why_stale(self) -> str | None:
        if self.record.latest is None:
            return None
        if not self.record.online:
            return _("the station is offline")
        if self.trouble:
            return _("the station is not scanning")
        if self.record.lacks_newest:
            return _("a newer result has not arrived yet")
        if self.age_s is None:
            return _("the station's clock has changed since")
        return _("no recent scan") if self.age_s > self.stale_after_s else None

    @property
    def is_stale(self) -> bool:
        """Whether the fleet calls for attention. One result that is on its way is no reason."""
        return self.why_stale is not None and (
            self.age_s is None or self.age_s > self.stale_after_s or self.record.awaited > 1
        )

    @property
    def waiting_sample(self) -> str | None:
        """An id that has been entered but not yet scanned. The lead is then an earlier load's."""
        is_waiting = self.health and "sample_expires_s" in self.health and self._is_health_newer
        return self.health["sample"] if self.health and is_waiting else None

    @property
    def lot(self) -> LotProgress | None:
        """The latest result's lot, from that result or the health, whichever is newer."""
        progress: Any = self.record.latest and self.record.latest.message.get("lot")
        is_superseded = progress and self.health and self._is_health_newer
        return self.health.get("lot", progress) if self.health and is_superseded else progress

    @cached_property
    def lead(self) -> Lead | None:
        latest, lot = self.record.latest, self.lot
        if latest is None:
            return None
        lead = Lead.of_result(latest)
        if lot and lot["closed"] and "average" in lot:
            url = path("stations", self.site, self.name, "lots", lot["id"])
            product = lot.get("product", lead.product)
            return Lead(lot["average"], lot["sample"], product, url, _("lot"), key=lot["id"])
        if self.single:
            # Entered values and a settlement change the load, and never the result.
            url = lead.url if is_unstored(self.single.message) else lot_path(self.single)
            return Lead.of_lot(self.single)._replace(url=url, what="")
        if lot and "average" in lot:
            return lead._replace(
                findings=lot["average"], sample=lot["sample"], what=_("moving average")
            )
        # One probe's decision is not the load's.
        return lead._replace(probing=lot, what=_("last probe")) if lot else lead

    @property
    def is_check_due(self) -> bool:
        products = self.health["products"].values() if self.health else ()
        return any("check_due" in product for product in products)

    @property
    def why_no_commands(self) -> str | None:
        if not (self.record.online and self.health):
            return Problem("offline", "The station is offline, so it cannot take commands.")
        if not self.health["remote_commands"]:
            return Problem(
                "no_remote_commands",
                "This station does not allow remote commands. "
                "To allow them, set remote_commands = true in its configuration.",
            )
        return None

    @property
    def _is_health_newer(self) -> bool:
        """A result arrives before the health that follows from it."""
        health, result = self.health, self.record.latest and self.record.latest.message
        if not (health and result and result["journal"] == health["journal"]):
            return True
        return bool(health["seq"] >= result["seq"])


def editor_url(site: str, station: str, product: str) -> str:
    return f"/products/edit?{urlencode({'product': product, 'like': f'{site}/{station}'})}"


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
