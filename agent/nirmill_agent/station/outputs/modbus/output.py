"""Which decision the PLC may act on. When in doubt, it is none."""

import asyncio
import math
import time
from collections.abc import Mapping
from typing import NamedTuple

from nirmill_agent.protocol.lots import Lot
from nirmill_agent.protocol.results import Findings, Result
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.station.acquisition.labels import Request
from nirmill_agent.station.config.modbus import ModbusConfig
from nirmill_agent.station.journal.journal import Record
from nirmill_agent.station.lots.keeper import TAGS_ADDED
from nirmill_agent.station.outputs.modbus.registers import Decided, Snapshot, State, registers
from nirmill_agent.station.outputs.modbus.server import ModbusServer
from nirmill_agent.station.parts import Parts
from nirmill_drivers.errors import NirmillError

_RETRY_S = 5.0
# Results give their time to the millisecond.
_TIME_STEP_S = 0.002
_WATCH_EVERY_S = 0.1


class _Shown(NamedTuple):
    """``made_at`` and ``stale_at`` are on the monotonic clock."""

    findings: Findings
    source: Result | Lot
    lot_id: str | None
    made_at: float
    stale_at: float


class ModbusOutput:
    """A decision that is withdrawn never comes back, so that it cannot work a gate twice."""

    def __init__(self, config: ModbusConfig, parts: Parts) -> None:
        self._config = config
        self._parts = parts
        self._shown: _Shown | None = None
        self._started_at = time.monotonic()
        self._last_scan_at = -math.inf
        #: The id that was last entered, or None for a change of product, and when.
        self._entered: tuple[str | None, float] = None, -math.inf
        # Each decision comes with a record, so no number of an earlier run is used again.
        self._number = parts.journal.current.seq + parts.journal.current.newest["lots"]
        self._scan_wanted = asyncio.Event()
        self._server = ModbusServer(config, self._read, (self._scan_wanted.set, self._withdraw))
        parts.journal.subscribe(self._hear_record)
        parts.labels.subscribe(self._hear_label)

    async def run(self) -> None:
        listener = await self._listen()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._scan_on_request())
                while True:
                    self._review()
                    await asyncio.sleep(_WATCH_EVERY_S)
        finally:
            listener.close()
            self._server.disconnect_all()

    async def _listen(self) -> asyncio.Server:
        while True:
            try:
                listener = await self._server.listen()
            except OSError as error:
                address = f"{self._config.host} port {self._config.port}"
                message = f"the PLC cannot be served at {address}: {error}; check [modbus]"
                self._parts.alarms.set("modbus", message)
                await asyncio.sleep(_RETRY_S)
            else:
                self._parts.alarms.set("modbus", None)
                return listener

    async def _scan_on_request(self) -> None:
        while await self._scan_wanted.wait():
            self._withdraw()
            try:
                await self._parts.pipeline.scan(Request())
            except NirmillError as error:
                self._parts.alarms.notice("unusable", f"the PLC's scan failed: {error}")
            self._scan_wanted.clear()

    def _withdraw(self) -> None:
        self._shown = None

    def _hear_label(self, sample: str | None, product: str | None, tags: Mapping[str, str]) -> None:
        progress = self._parts.lots.progress
        is_flowing = progress and not progress["closed"] and progress["sample"] == sample
        if not (sample and is_flowing):
            self._entered = sample, time.monotonic()
            self._withdraw()

    def _hear_record(self, record: Record) -> None:
        if result := record.messages.get("result"):
            self._hear_result(result)
        elif lot := record.messages.get("lot"):
            self._hear_lot(lot)
        elif correction := record.messages["event"].get("correction"):
            self._hear_correction(correction["seq"])

    def _hear_result(self, result: Result) -> None:
        if "corrects" in result:
            self._hear_correction(result["corrects"]["seq"])
        elif not result.get("history") and result.get("kind") != "check":
            waited_s = max(time.time() - parse_time(result["time"]).timestamp(), 0)
            self._last_scan_at = time.monotonic() - waited_s
            if lot := result.get("lot"):
                self._show(lot.get("average"), result, lot["id"])
            else:
                self._show(result, result, None)

    def _hear_lot(self, lot: Lot) -> None:
        """A lot that its last probe closes, and a running stream, have come with the result."""
        is_corrected = lot["closed_by"] == "correction" or "revised" in lot
        if lot["closed_by"] in ("command", "timeout") and not lot.get("history"):
            self._show(lot, lot, lot["id"])
        elif (
            is_corrected
            and lot.get("revised") != TAGS_ADDED
            and self._shown
            and self._shown.lot_id == lot["id"]
        ):
            self._withdraw()

    def _hear_correction(self, seq: int) -> None:
        if self._shown and self._shown.source.get("seq") == seq:
            self._withdraw()

    def _show(self, findings: Findings | None, source: Result | Lot, lot_id: str | None) -> None:
        self._withdraw()
        if findings and self._is_at_the_station(source["sample"]):
            product = self._parts.config.products.get(source["product"] or "")
            # A moving average says nothing once all of its scans have left the window.
            window_s = product and product.lot and product.lot.window_s
            life_s = min(self._config.max_age_s, window_s or self._config.max_age_s)
            made_at = self._last_scan_at
            self._shown = _Shown(findings, source, lot_id, made_at, made_at + life_s)
            self._number += 1

    def _is_at_the_station(self, sample: str | None) -> bool:
        """A result may come late, as from a slow share, when the next load has been announced."""
        entered, at = self._entered
        is_since = self._last_scan_at >= at - _TIME_STEP_S or (entered and sample == entered)
        return bool(is_since) and self._parts.labels.waiting is None

    @property
    def _is_ready(self) -> bool:
        return (
            self._parts.pipeline.is_scanning and self._parts.optics.instrument.identity is not None
        )

    def _review(self) -> None:
        if self._shown and (time.monotonic() > self._shown.stale_at or not self._is_ready):
            self._withdraw()

    def _read(self) -> list[int]:
        """Nothing is awaited here, so one read never mixes two decisions."""
        self._review()
        now, shown, lot = time.monotonic(), self._shown, self._parts.lots.progress
        state = (
            State.READY * self._is_ready
            | State.ALARM * bool(self._parts.alarms.standing)
            | State.LOT_OPEN * bool(lot and lot["id"] and not lot["closed"])
            | State.CHECK_DUE * bool(shown and shown.source.get("check_due"))
            | State.SIMULATED * bool(shown and shown.source["simulated"])
        )
        decided = shown and Decided(shown.findings, shown.source["sample"], now - shown.made_at)
        probes = (lot["scans"], lot["needed"] or 0) if lot else (0, 0)
        snapshot = Snapshot(now - self._started_at, self._number, decided, State(state), *probes)
        return registers(snapshot, self._config.values)
