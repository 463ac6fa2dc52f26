"""Calls a driver on a thread of its own, with a deadline, so that no driver can hang the daemon."""

import asyncio
import logging
import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from nirmill_agent.station.alarms import Alarms
from nirmill_drivers.driver import Driver, Identity, Look, Reading, Subject
from nirmill_drivers.errors import InstrumentError, NirmillError
from nirmill_drivers.problems import Problem

log = logging.getLogger(__name__)

# A driver that keeps its own deadline gives a better message than ours.
GRACE_S = 1.0
_FIRST_RETRY_S = 0.25
_LAST_RETRY_S = 4.0
_CLOSE_S = 3.0
_MAX_HUNG_THREADS = 4

_Answer = TypeVar("_Answer")


class _Worker:
    """One driver and its thread, which closes it at the end, however late a hung call returns."""

    def __init__(self, create: Callable[[], Driver]) -> None:
        self._create = create
        self._jobs = queue.SimpleQueue[tuple[Callable[[Driver], Any], Future[Any]] | None]()
        self.thread = threading.Thread(target=self._run, name="instrument", daemon=True)
        self.thread.start()

    def submit(self, job: Callable[[Driver], _Answer]) -> Future[_Answer]:
        future = Future[_Answer]()
        future.set_running_or_notify_cancel()
        self._jobs.put((job, future))
        return future

    def retire(self) -> None:
        self._jobs.put(None)

    def _run(self) -> None:
        driver = None
        for job, future in iter(self._jobs.get, None):
            try:
                driver = driver or self._create()
                future.set_result(job(driver))
            except NirmillError as error:
                future.set_exception(error)
            except Exception as error:
                log.exception("the driver failed")
                future.set_exception(
                    InstrumentError("driver_failed", "the driver failed: {error!r}", error=error)
                )
        if driver is not None:
            driver.close()


class Instrument:
    """Reconnects by itself. ``identity`` is None while it is not connected."""

    def __init__(
        self, driver: Driver, recreate: Callable[[], Driver], timeout_s: float, alarms: Alarms
    ) -> None:
        self.recorded = driver.recorded
        self.watches = driver.watches
        self.identity: Identity | None = None
        self.serial: str | None = None
        self.diagnostics: dict[str, float] = {}
        self._recreate = recreate
        self._timeout_s = timeout_s
        self._alarms = alarms
        self._worker = _Worker(lambda: driver)
        self._hung: list[_Worker] = []
        self._retry_s = _FIRST_RETRY_S
        self._retry_at = 0.0
        self._failed_reads = 0

    @property
    def temperature_c(self) -> float | None:
        return self.diagnostics.get("temperature_c")

    @property
    def own_serial(self) -> str | None:
        """The serial for a reading that states none. A file never inherits the last file's."""
        if not self.recorded:
            return self.serial
        return self.identity.serial if self.identity else None

    @property
    def is_beyond_help(self) -> bool:
        """Whether so many calls have hung that only a new process can free the device."""
        self._hung = [worker for worker in self._hung if worker.thread.is_alive()]
        return len(self._hung) >= _MAX_HUNG_THREADS

    @property
    def is_resting(self) -> bool:
        """Whether it failed too recently for the scan loop to try again."""
        return self.identity is None and time.monotonic() < self._retry_at

    async def connect(self) -> Identity:
        if self.identity is None:
            if self.is_beyond_help:
                raise InstrumentError(
                    "driver_hangs", "the driver keeps hanging; restart the station"
                )
            self.identity = await self._call(lambda it: it.open(self._timeout_s), NirmillError)
            self.serial = self.identity.serial or self.serial
            # One that opens but cannot scan keeps its alarm until a scan succeeds.
            if self._failed_reads < 2:
                self._alarms.set("instrument", None)
        return self.identity

    async def read(self, subject: Subject) -> Reading | None:
        """Take one scan. After an `InstrumentError`, `connect` starts afresh."""
        await self.connect()
        try:
            reading = await self._call(lambda it: _checked(it.read(subject, self._timeout_s)))
        except InstrumentError:
            self._failed_reads += 1
            raise
        self._retry_s, self._failed_reads = _FIRST_RETRY_S, 0
        self._alarms.set("instrument", None)
        if reading is not None:
            self.serial = reading.serial or self.serial
            self.diagnostics = {
                name: float(value)
                for name, value in reading.diagnostics.items()
                if math.isfinite(value)
            }
        return reading

    async def look(self) -> Look | None:
        """Have a driver that watches for scans note which exist. None if it cannot tell."""
        if not self.watches or self.identity is None:
            return None
        try:
            look = await self._call(lambda driver: driver.look(self._timeout_s))
        except InstrumentError:
            return None
        self._alarms.set("folder", look.trouble)
        return look

    async def committed(self, reading: Reading) -> None:
        with suppress(NirmillError):
            await self._call(lambda driver: driver.committed(reading))

    def close(self) -> None:
        self._worker.retire()
        self._worker.thread.join(_CLOSE_S)

    async def _call(
        self, job: Callable[[Driver], _Answer], fatal: type[NirmillError] = InstrumentError
    ) -> _Answer:
        """Run ``job``; after a ``fatal`` error or a missed deadline, disconnect."""
        worker = self._worker
        try:
            async with asyncio.timeout(self._timeout_s + GRACE_S):
                return await asyncio.wrap_future(worker.submit(job))
        except TimeoutError:
            if worker is self._worker:
                worker.retire()
                self._hung.append(worker)
                self._worker = _Worker(self._recreate)
            failure = InstrumentError(
                "instrument_silent",
                "no answer within {timeout_s:g} s; check its cable and power, or raise "
                "scan.timeout_s",
                timeout_s=self._timeout_s,
            )
        except fatal as error:
            self._worker.submit(lambda driver: driver.close())
            failure = InstrumentError(error)
        self.identity = None
        self._retry_at = time.monotonic() + self._retry_s
        self._retry_s = min(2 * self._retry_s, _LAST_RETRY_S)
        self._alarms.set(
            "instrument",
            Problem("instrument_down", "the instrument is not working: {failure}", failure=failure),
        )
        raise failure


def _checked(reading: Reading | None) -> Reading | None:
    if reading is not None:
        axis = reading.wavelengths_nm
        is_whole = axis.ndim == 1 and len(axis) > 1 and reading.values.shape == axis.shape
        if not (is_whole and np.isfinite(axis).all() and (axis[1:] > axis[:-1]).all()):
            raise InstrumentError(
                "partial_scan", "the driver gave a partial scan, or a disordered axis"
            )
    return reading
