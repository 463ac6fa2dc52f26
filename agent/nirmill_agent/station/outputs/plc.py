"""Serves the PLC the decision on the load at the station, over Modbus TCP."""

import asyncio
import ipaddress
import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from pymodbus import ExcCodes, ModbusException, ModbusIOException
from pymodbus.framer.base import FramerSocket
from pymodbus.pdu import PDUexception

from nirmill_agent.station.config.settings import ModbusConfig
from nirmill_agent.station.lots.matching import Request
from nirmill_agent.station.outputs.registers import State, registers
from nirmill_agent.station.parts import Parts
from nirmill_drivers.errors import NirmillError
from nirmill_drivers.problems import Problem

_READ_COILS = 1
# Some PLCs know only holding registers. Reading those (3) repeats the input registers (4), and
# writing them (6, 16, 23) works the coils (5, 15) of the same numbers.
_READS = (_READ_COILS, 3, 4)
_WRITES = (5, 6, 15, 16, 23)
_HEADER_BYTES = 6
_MOST_CLIENTS = 16
_FRAME_TIMEOUT_S = 5.0
_PAUSE_BETWEEN_REQUESTS_S = 0.001

# A client's malformed frames would otherwise fill the log.
logging.getLogger("pymodbus").setLevel(logging.CRITICAL)

_RETRY_S = 5.0
_WATCH_EVERY_S = 0.1


class ModbusServer:
    """``registers`` gives all of them at one instant. Each of ``actions`` is a coil's.

    pymodbus reads and answers the frames. The connections are ours, since its server can neither
    turn a client away by address nor slow down one that floods it.
    """

    def __init__(
        self,
        config: ModbusConfig,
        registers: Callable[[], list[int]],
        actions: Sequence[Callable[[], object]],
    ) -> None:
        self._config = config
        self._registers = registers
        self._actions = actions
        self._coils = [0] * len(actions)
        self._framer = FramerSocket(True, None)
        #: When each client last sent a whole request; 0 if never.
        self._heard: dict[asyncio.StreamWriter, float] = {}

    async def listen(self) -> asyncio.Server:
        return await asyncio.start_server(self._serve, self._config.host, self._config.port)

    def disconnect_all(self) -> None:
        for writer in self._heard:
            writer.transport.abort()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            peer = writer.get_extra_info("peername")
            if peer and self._config.admits(ipaddress.ip_address(peer[0])):
                self._make_room()
                self._heard[writer] = 0.0
                with suppress(OSError, EOFError, ModbusException, asyncio.CancelledError):
                    while True:
                        await self._answer_one(reader, writer)
        finally:
            self._heard.pop(writer, None)
            writer.transport.abort()

    def _make_room(self) -> None:
        """Drop the longest silent client, so that stuck ones can never lock the PLC out."""
        if len(self._heard) >= _MOST_CLIENTS:
            silent = min(self._heard, key=self._heard.__getitem__)
            del self._heard[silent]
            silent.transport.abort()

    async def _answer_one(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        header = await reader.readexactly(_HEADER_BYTES)
        length = int.from_bytes(header[4:])
        if _HEADER_BYTES + length > FramerSocket.MAX_SIZE:
            raise EOFError
        async with asyncio.timeout(_FRAME_TIMEOUT_S):
            writer.write(await self._response(header + await reader.readexactly(length)))
            await writer.drain()
        if writer in self._heard:
            self._heard[writer] = asyncio.get_running_loop().time()
        await asyncio.sleep(_PAUSE_BETWEEN_REQUESTS_S)

    async def _response(self, frame: bytes) -> bytes:
        _, unit, transaction, body = self._framer.intern_decode(frame)
        if not body:
            raise EOFError
        function, request = body[1], None
        refusal = ExcCodes.ILLEGAL_FUNCTION
        if function in (*_READS, *_WRITES * self._config.allow_writes):
            refusal = ExcCodes.ILLEGAL_VALUE
            with suppress(ModbusIOException):
                request = self._framer.handleFrame(frame, 0, 0)[1]
        if request is None or request.isError():
            return self._framer.buildFrame(
                PDUexception(unit, function, refusal, transaction_id=transaction)
            )
        return self._framer.buildFrame(await request.build_response(self._read, self._write))

    async def _read(
        self, unit: int, function: int, address: int, count: int
    ) -> list[int] | ExcCodes:
        # The answer to a single write is read back, and must repeat what was written.
        table = self._coils if function in (_READ_COILS, 5, 6) else self._registers()
        wanted = table[address : address + count]
        return wanted if len(wanted) == count else ExcCodes.ILLEGAL_ADDRESS

    async def _write(
        self, unit: int, function: int, address: int, bits: Sequence[int] | Sequence[bool]
    ) -> ExcCodes | None:
        """A PLC writes its outputs on every cycle, so only a change from 0 to 1 acts."""
        if address + len(bits) > len(self._coils):
            return ExcCodes.ILLEGAL_ADDRESS
        for coil, bit in enumerate(bits, address):
            if bit and not self._coils[coil]:
                self._actions[coil]()
            self._coils[coil] = bit
        return None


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
