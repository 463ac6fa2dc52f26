"""How a station stands now, and what its page and card lead with."""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from nirmill_agent.hub.store.stations import StationRecord
from nirmill_agent.hub.web.display.text import duration
from nirmill_agent.protocol.health import Health
from nirmill_agent.protocol.results import Findings, LotProgress
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.records.rows import Row

_CLOCK_TOLERANCE_S = 120.0


class Lead(NamedTuple):
    """A result, a closed lot or a stream's average. While a lot is ``probing``, the last probe."""

    findings: Findings
    sample: str | None
    product: str | None
    url: str
    what: str = ""
    probing: LotProgress | None = None

    @classmethod
    def of_result(cls, row: Row) -> "Lead":
        return cls(row.message, row.sample, row.message["product"], f"/results/{row.id}")

    @classmethod
    def of_lot(cls, row: Row) -> "Lead":
        return cls(row.message, row.sample, row.message["product"], f"/lots/{row.id}", "Lot")


class Trouble(NamedTuple):
    """Why a station gives no results."""

    word: str
    why: str


@dataclass(frozen=True)
class Station:
    record: StationRecord
    stale_after_s: float
    #: The station's newest lot, where its latest result belongs to one.
    lot: Row | None = None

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
        return abs(self.record.clock_behind_s) > _CLOCK_TOLERANCE_S

    @property
    def now(self) -> float:
        """The Unix time that the station would give a result."""
        return time.time() - (self.record.clock_behind_s if self.clock_is_wrong else 0)

    @cached_property
    def age_s(self) -> float | None:
        """That of the latest result; None if it lies in the future."""
        if self.record.latest is None:
            return None
        age_s = self.now - parse_time(self.record.latest.message["time"]).timestamp()
        return None if age_s < -_CLOCK_TOLERANCE_S else max(age_s, 0)

    @property
    def alarms(self) -> list[str]:
        raised = [alarm["message"] for alarm in self.health["alarms"]] if self.health else []
        return [*self.record.warnings.values(), *raised]

    @property
    def trouble(self) -> Trouble | None:
        if not self.record.online:
            since = f" for {duration(self.silent_s)}" if self.silent_s else ""
            return Trouble("Offline", f"Not heard from{since}; check its power and network.")
        if self.health and not self.health["instrument"]["connected"]:
            return Trouble("Instrument down", "The instrument does not answer; check its cable.")
        if self.health and not self.health["scanning"]:
            return Trouble("Not scanning", next(iter(self.alarms), ""))
        return None

    @property
    def why_stale(self) -> str | None:
        if self.record.latest is None:
            return None
        if not self.record.online:
            return "the station is offline"
        if self.trouble:
            return "the station is not scanning"
        if self.record.lacks_newest:
            return "a newer result has not arrived yet"
        if self.age_s is None:
            return "the station's clock has changed since"
        return "no recent scan" if self.age_s > self.stale_after_s else None

    @property
    def waiting_sample(self) -> str | None:
        """An id that has been entered and has no result yet, so that the lead is another's."""
        health, latest = self.health, self.record.latest
        if health is None or (self.open_lot and self.open_lot["sample"] == health["sample"]):
            return None
        # A result arrives before the health which says that its id is used up.
        is_newer = latest and latest.message["seq"] > health["seq"]
        return (
            None if latest and is_newer and latest.sample == health["sample"] else health["sample"]
        )

    @property
    def open_lot(self) -> LotProgress | None:
        """By the latest result, which may be newer than the health, unless the lot has closed."""
        progress: Any = self.record.latest and self.record.latest.message.get("lot")
        closed = self._closed_lot
        return progress if progress and not progress["closed"] and not closed else None

    @cached_property
    def lead(self) -> Lead | None:
        latest = self.record.latest
        if latest is None:
            return None
        if self._closed_lot:
            return Lead.of_lot(self._closed_lot)
        lead, progress = Lead.of_result(latest), latest.message.get("lot")
        if progress and "average" in progress:
            return lead._replace(findings=progress["average"], what="Moving average")
        # One probe's decision is not the load's, also while the closed lot is on its way.
        return lead._replace(probing=progress, what="Last probe") if progress else lead

    @property
    def is_check_due(self) -> bool:
        products = self.health["products"].values() if self.health else ()
        return any("check_due" in product for product in products)

    @property
    def why_no_commands(self) -> str | None:
        if not (self.record.online and self.health):
            return "The station is offline, so it cannot take commands."
        if not self.health["remote_commands"]:
            return (
                "This station does not allow remote commands. "
                "To allow them, set remote_commands = true in its configuration."
            )
        return None

    @property
    def _closed_lot(self) -> Row | None:
        progress = self.record.latest and self.record.latest.message.get("lot")
        if not (progress and self.lot and self.lot.message["id"] == progress["id"]):
            return None
        return self.lot if self.lot.message["closed_by"] else None
