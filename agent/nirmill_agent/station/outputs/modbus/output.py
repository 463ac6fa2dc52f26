"""Shows the PLC the decision on the load at the station, for as long as it may be acted on."""

import asyncio
import math
import time

from nirmill_agent.station.config.settings import ModbusConfig
from nirmill_agent.station.lots.matching import Request
from nirmill_agent.station.outputs.modbus.registers import State, registers
from nirmill_agent.station.outputs.modbus.server import ModbusServer
from nirmill_agent.station.parts import Parts
from nirmill_drivers.errors import NirmillError
from nirmill_drivers.problems import Problem

_RETRY_S = 5.0
_WATCH_EVERY_S = 0.1


class ModbusOutput:
    """A decision that is withdrawn never comes back, so that it cannot work a gate twice."""

    def __init__(self, config: ModbusConfig, parts: Parts) -> None:
        self._config = config
        self._parts = parts
        self._ledger = parts.pit.ledger
        self._started_at = time.monotonic()
        self._scan_wanted = asyncio.Event()
        self._server = ModbusServer(config, self._read, (self._scan_wanted.set, self._withdraw))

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
                message = Problem(
                    "modbus_down",
                    "the PLC cannot be served at {address}: {error}; check [modbus]",
                    address=address,
                    error=error,
                )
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
                self._parts.alarms.notice(
                    "unusable",
                    Problem("plc_scan_failed", "the PLC's scan failed: {error}", error=error),
                )
            self._scan_wanted.clear()

    def _withdraw(self) -> None:
        self._ledger.verdict = None

    @property
    def _is_ready(self) -> bool:
        return (
            self._parts.pipeline.is_scanning and self._parts.optics.instrument.identity is not None
        )

    def _review(self) -> None:
        if verdict := self._ledger.verdict:
            # A moving average says nothing once all of its scans have left the window.
            life_s = min(self._config.max_age_s, verdict.lot.rule.window_s or math.inf)
            if time.monotonic() - verdict.made_at > life_s or not self._is_ready:
                self._withdraw()

    def _read(self) -> list[int]:
        """Nothing is awaited here, so one read never mixes two decisions."""
        self._review()
        now, shown, lot = time.monotonic(), self._ledger.verdict, self._ledger.progress
        state = (
            State.READY * self._is_ready
            | State.ALARM * bool(self._parts.alarms.standing)
            | State.LOT_OPEN * bool(lot and lot["id"] and not lot["closed"])
            | State.CHECK_DUE * bool(shown and shown.lot.check_due)
            | State.SIMULATED * bool(shown and shown.lot.simulated)
        )
        return registers(
            self._config.values,
            uptime_s=now - self._started_at,
            state=State(state),
            lot=lot,
            number=self._ledger.verdicts,
            findings=shown.findings if shown else None,
            sample=shown.lot.sample if shown else None,
            age_s=now - shown.made_at if shown else math.inf,
        )
