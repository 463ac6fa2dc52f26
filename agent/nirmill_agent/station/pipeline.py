"""The path of a scan: acquire, identify, predict, derive, decide, join its lot, journal.

Each stage hands its work to the next and calls none of the others. The outputs are not called
at all: they subscribe to the journal.
"""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from nirmill_agent.codes import CHECK_CELL_ID
from nirmill_agent.model import ModelError
from nirmill_agent.protocol.results import Result, stated
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.results.limits import decide
from nirmill_agent.results.lots.record import LotRecord
from nirmill_agent.station import clock
from nirmill_agent.station.acquisition.optics import Optics
from nirmill_agent.station.acquisition.sample import Sample
from nirmill_agent.station.acquisition.sampler import Sampler
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.analysis.catalog import Catalog
from nirmill_agent.station.analysis.check_cell import CheckChart
from nirmill_agent.station.analysis.lab_checks import LabChecks
from nirmill_agent.station.analysis.predict import findings_of, misfit, predict
from nirmill_agent.station.analysis.recogniser import Recognition
from nirmill_agent.station.config.settings import StationConfig
from nirmill_agent.station.disk import DiskKeeper
from nirmill_agent.station.journal.store import StorageError
from nirmill_agent.station.lots.joining import commit_scan, definition_for
from nirmill_agent.station.lots.matching import Request
from nirmill_agent.station.lots.pit import Pit
from nirmill_drivers.driver import Look, Subject
from nirmill_drivers.errors import InputError, InstrumentError
from nirmill_drivers.problems import Problem, encodable

log = logging.getLogger(__name__)

_LONGEST_SLEEP_S = 0.5
_RECONNECT_POLL_S = 0.1
# How long an operator waits for a look at a slow share.
_LOOK_S = 2.0


@dataclass
class Pipeline:
    """Takes one sample at a time."""

    config: StationConfig
    optics: Optics
    pit: Pit
    sampler: Sampler
    catalog: Catalog
    chart: CheckChart
    disk: DiskKeeper
    alarms: Alarms
    is_scanning: bool = False
    #: The `time.monotonic` at which the scan loop last came round.
    last_round_at: float = field(default_factory=time.monotonic)
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    #: A sample and its result, which the journal has not been able to take yet.
    _uncommitted: tuple[Sample, dict[str, Any]] | None = None

    def __post_init__(self) -> None:
        self.checks = LabChecks(self.catalog, self.alarms)

    async def run(self) -> None:
        """Scan whenever the trigger says so."""
        while True:
            self.last_round_at = time.monotonic()
            async with self._turn:
                pause_s = await self._round()
            await asyncio.sleep(min(pause_s, _LONGEST_SLEEP_S))

    async def scan(self, request: Request) -> tuple[Result, str | None]:
        """Scan now. Return the result and, for the check cell, how its chart stands."""
        async with self._turn:
            self._enter(request, await self.optics.instrument.look(), to_scan=True)
            entered_at = self.pit.entry.at
            await self._get_ready()
            async for sample in self.sampler.take(request, entered_at):
                recorded = await self._commit(sample, self.analyse(sample))
            return recorded

    async def label(self, request: Request) -> LotRecord | None:
        """Enter a product or an id. A look at the folder first tells which files came before it."""
        looking = asyncio.ensure_future(self.optics.instrument.look())
        await asyncio.wait([looking], timeout=_LOOK_S)
        return self._enter(request, looking.result() if looking.done() else None, to_scan=False)

    async def store_waiting(self) -> None:
        """Store the result that the journal could not take, if any, or raise `StorageError`."""
        if self._uncommitted:
            async with self._turn:
                await self._commit_waiting()

    async def take_reference(self, subject: Subject, new_lamp: bool) -> str:
        async with self._turn:
            message = await self.optics.take_reference(subject, new_lamp)
            self.optics.references.review()
        if new_lamp:
            self.chart.restart()
        return message

    def _enter(self, request: Request, look: Look | None, to_scan: bool) -> LotRecord | None:
        """Enter a request. The previous lot closes, unless a scan of it may still be on the way."""
        if self.optics.instrument.watches:
            is_caught_up = look is not None and not look.has_scans
        else:
            is_caught_up = not self._uncommitted and (to_scan or not self._turn.locked())
        return self.pit.enter(request, look.at if look else time.monotonic(), is_caught_up, to_scan)

    async def _round(self) -> float:
        """Do what is due, and return how long to wait."""
        self.pit.review()
        self.checks.review()
        if self.optics.instrument.is_resting:
            return _RECONNECT_POLL_S
        try:
            await self._get_ready()
        except (InstrumentError, StorageError, InputError):
            # Each has raised its alarm.
            self.is_scanning = False
            return _LONGEST_SLEEP_S
        try:
            if sample := await self.sampler.poll():
                await self._commit(sample, self.analyse(sample))
        except InputError as error:
            self.alarms.notice("unusable", error)
        except (InstrumentError, StorageError):
            self.is_scanning = False
        return self.sampler.wait_s

    async def _get_ready(self) -> None:
        """Raise unless a scan can be taken and stored. A result that waits is stored first."""
        await self._commit_waiting()
        if "disk_full" in self.alarms.standing:
            raise StorageError(self.alarms.standing["disk_full"]["message"])
        await self.optics.prepare()
        # A watched file may name its own product.
        if not self.optics.instrument.watches:
            self.pit.require_product()
        self.is_scanning = True

    async def _commit_waiting(self) -> None:
        with suppress(StorageError):
            self.disk.make_room()
        if self._uncommitted:
            await self._commit(*self._uncommitted)

    def analyse(self, sample: Sample) -> dict[str, Any]:
        """Return the result, not yet numbered. Nothing is awaited, so no model changes midway."""
        scans, label = sample.scans, sample.label
        is_check = label.sample == CHECK_CELL_ID
        recognition = (
            Recognition(label.product)
            if is_check
            else self.catalog.recogniser.recognise(scans, label.product)
        )
        product = recognition.product
        made = timestamp(sample.time)
        rules = (
            definition_for(self.pit, label, product, made, sample.is_history) if product else None
        )
        when = self.checks.when(sample, product, rules)
        # Doubts about the product are added afterwards, or they would blank the identity too.
        identified = predict(scans, recognition.identifiers, when)
        scan_reasons = list(scans.faults or scans.doubts)
        product_doubts = filter(None, (label.product_doubt, recognition.objection))
        scans = replace(scans, doubts=[*product_doubts, *scans.doubts])
        try:
            models = list(map(self.catalog.load, rules.digests.values())) if rules else []
        except ModelError as error:
            models, scans = [], replace(scans, faults=[error.problem])
        answers = predict(scans, models, when)
        if product and not (is_check or scans.faults or scans.doubts or sample.is_history):
            self.checks.add(sample, product, when, answers)
            # The scan that raises or ends the drift alarm is judged accordingly.
            if (after := self.checks.when(sample, product, rules)) != when:
                answers = predict(scans, models, after)
        findings = findings_of(scans, [*identified, *answers])
        if rules is None or is_check or (rules.models and not models):
            decide(findings)
        else:
            rules.apply(findings, label.tags)
        self.alarms.set(
            "model_misfit", next(filter(None, (misfit(it, scans) for it in models)), None)
        )
        optional = {"tags": label.tags, "history": sample.is_history, "scan_reasons": scan_reasons}
        optional["product_version"] = rules and rules.version
        return {
            "time": made,
            "clock_synced": clock.is_synced(),
            "simulated": scans.simulated,
            "instrument": {"driver": self.config.driver, "serial": scans.serial},
            "reference": scans.reference,
            "replayed": False,
            "kind": "check" if is_check else "sample",
            "product": product,
            "sample": label.sample and encodable(label.sample),
            "harvest": when.name,
            "check_due": bool(product and self.checks.due(product, when)),
            **{key: value for key, value in optional.items() if value},
            **stated(findings),
        }

    async def _commit(self, sample: Sample, draft: dict[str, Any]) -> tuple[Result, str | None]:
        """Journal a result, or keep it for the next round and raise `StorageError`."""
        scans, reading = sample.scans, sample.reading
        keys = list(filter(None, (reading.key, reading.batch_key)))
        try:
            result = commit_scan(self.pit, draft, sample.label, scans.spectrum, keys, sample.state)
        except StorageError as error:
            self._uncommitted = sample, draft
            message = Problem(
                "journal_down",
                "scanning has stopped, and one result waits in memory: {error}",
                error=error,
            )
            self.alarms.set("journal", message)
            raise StorageError(message) from None
        self._uncommitted = None
        self.alarms.set("journal", None)
        log.debug("result %s: %s, %s", result["seq"], result["sample"], result["decision"])
        await self.optics.instrument.committed(reading)
        if result["kind"] == "sample":
            return result, None
        product = result["product"]
        models = self.catalog.models(product) if product in self.catalog.products else []
        return result, self.chart.add(result, scans, models)
