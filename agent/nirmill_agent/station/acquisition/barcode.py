"""Passes what a serial barcode reader reads on to the pit."""

import asyncio
from collections.abc import Awaitable, Callable

from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.config.settings import BarcodeConfig
from nirmill_agent.station.lots.matching import Request
from nirmill_agent.station.lots.pit import Pit
from nirmill_drivers.errors import InstrumentError, NirmillError
from nirmill_drivers.problems import Problem

_READ_S = 0.5
_RETRY_S = 1.0


async def read_barcodes(
    config: BarcodeConfig,
    pit: Pit,
    enter: Callable[[Request], Awaitable[object]],
    alarms: Alarms,
) -> None:
    from nirmill_drivers.ports.barcode import BarcodeReader

    reader = BarcodeReader(str(config.port), config.baud)
    while True:
        try:
            code = await asyncio.to_thread(reader.read, _READ_S)
            alarms.set("barcode", None)
            if code is not None:
                await enter(pit.request(None, code, {}))
        except InstrumentError as error:
            alarms.set(
                "barcode",
                Problem("barcode_down", "the barcode reader is not working: {error}", error=error),
            )
            await asyncio.sleep(_RETRY_S)
        except NirmillError as error:
            alarms.notice("barcode_refused", error)
