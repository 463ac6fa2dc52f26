"""When to scan: by the clock, when a sample appears, or on command. One scan at a time."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from nirmill_agent.protocol.results import Result
from nirmill_agent.station.acquisition.labels import CHECK_CELL_ID, Labels
from nirmill_agent.station.acquisition.optics import Optics
from nirmill_agent.station.acquisition.presence import Presence
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.analysis.catalog import Catalog
from nirmill_agent.station.analysis.check_cell import CheckChart
from nirmill_agent.station.analysis.recorder import Recorder
from nirmill_agent.station.config.settings import ScanConfig
from nirmill_agent.station.journal.disk import DiskKeeper
from nirmill_agent.station.journal.store import StorageError
from nirmill_drivers.driver import Identity, Reading, Subject
from nirmill_drivers.errors import InputError, InstrumentError

_LONGEST_SLEEP_S = 0.5
_IDLE_S = 0.1


@dataclass
class Scanner:
    config: ScanConfig
    optics: Optics
    labels: Labels
    recorder: Recorder
    disk: DiskKeeper
    catalog: Catalog
    chart: CheckChart
    alarms: Alarms
    is_scanning: bool = False
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    def __post_init__(self) -> None:
        self._presence = Presence[Reading](self.config)
        self._watched: Identity | None = None
        self._due_at = 0.0

    async def run(self, note_progress: Callable[[], object]) -> None:
        while True:
            async with self._turn:
                pause_s = await self._round()
            note_progress()
            await asyncio.sleep(min(pause_s, _LONGEST_SLEEP_S))

    async def scan(self, product: str | None, sample: str | None) -> tuple[Result, str | None]:
        """Scan now. For the check cell, also say how it stands."""
        async with self._turn:
            if product is not None:
                self.labels.select(product)
            await self._get_ready()
            outcome = await self._scan(sample)
        if outcome is None:
            raise InputError("the instrument has no new scan to give")
        return outcome

    async def take_reference(self, subject: Subject, new_lamp: bool) -> str:
        async with self._turn:
            message = await self.optics.take_reference(subject, new_lamp)
            self.optics.references.review(self.optics.temperature_c)
        if new_lamp:
            self.chart.restart()
        return message

    async def _round(self) -> float:
        """Do what is due, and return how long to wait."""
        if self.optics.instrument.is_resting:
            return _IDLE_S
        try:
            await self._get_ready()
        except (InstrumentError, StorageError, InputError):
            # Each has raised its alarm.
            self.is_scanning = False
            return _LONGEST_SLEEP_S
        self.is_scanning = True
        if self.config.trigger == "command":
            return _LONGEST_SLEEP_S
        now = time.monotonic()
        if now >= self._due_at:
            is_late = now - self._due_at > self.config.every_s
            self._due_at = (now if is_late else self._due_at) + self.config.every_s
            if not await self._try_trigger():
                return max(_IDLE_S, self._due_at - time.monotonic())
        return self._due_at - time.monotonic()

    async def _try_trigger(self) -> bool:
        """Return whether the source gave anything."""
        try:
            if self.config.trigger == "presence":
                return await self._watch()
            return await self._scan(None) is not None
        except InputError as error:
            self.alarms.notice("unusable", str(error))
        except (InstrumentError, StorageError):
            self.is_scanning = False
        return False

    async def _get_ready(self) -> None:
        with suppress(StorageError):
            self.disk.make_room()
        await self.recorder.retry()
        if "disk_full" in self.alarms.standing:
            raise StorageError(self.alarms.standing["disk_full"]["message"])
        await self.optics.prepare()
        self.labels.require_product()

    async def _scan(self, sample: str | None) -> tuple[Result, str | None] | None:
        product, began = self.labels.require_product(), time.monotonic()
        readings = await self.optics.read_sample(self.config.repeats)
        if readings and readings[0].key is not None:
            # More files may be waiting, and they need not queue behind the clock.
            self._due_at = time.monotonic()
        if self.optics.instrument.recorded:
            # The call only waited for a file, so what was chosen meanwhile counts.
            product, began = self.labels.require_product(), time.monotonic()
            if readings and self.config.trigger != "command":
                # An id that came while this file settled or queued is for the next sample.
                began = readings[0].found_at or began
        return await self._record(readings, product, began, sample) if readings else None

    async def _watch(self) -> bool:
        if (identity := self.optics.instrument.identity) is not self._watched:
            # Scans from before a reconnect must not count towards this sample.
            self._presence, self._watched = Presence(self.config), identity
        readings = await self.optics.read_sample(1)
        absorbance = self.optics.references.absorbance(readings[0]) if readings else None
        if absorbance is None:
            return False
        settled = self._presence.see(absorbance, readings[0])
        self.alarms.set("stuck", self._presence.stuck)
        if not self._presence.is_covered:
            self.labels.window_cleared()
        elif settled and self.labels.on_window is None:
            # The sample has lain still throughout, so an id given meanwhile is its own.
            await self._record(settled, self.labels.require_product(), time.monotonic(), None)
        return True

    async def _record(
        self, readings: list[Reading], product: str, began: float, sample: str | None
    ) -> tuple[Result, str | None]:
        # An id that waits was meant for this sample, so it is used up even if another is given.
        waiting = self.labels.claim(began)
        sample = sample or waiting or readings[0].sample
        kind = "check" if sample == CHECK_CELL_ID else "sample"
        state = {"on_window": [sample]} if self.config.trigger == "presence" else {}
        result = await self.recorder.record(readings, product, sample, kind, **state)
        if kind == "sample":
            return result, None
        scans = self.optics.scans(readings)
        return result, self.chart.add(result, scans, self.catalog.models(product))
