"""Serves registers and coils over TCP, so that no client can hold up a scan."""

import asyncio
import ipaddress
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

from pymodbus import ExcCodes, ModbusException, ModbusIOException
from pymodbus.framer.base import FramerSocket
from pymodbus.pdu import PDUexception

from nirmill_agent.station.config.settings import ModbusConfig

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
