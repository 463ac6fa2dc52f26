"""Learns what the instrument is: from the daemon that holds it, or else by opening it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nirmill_agent.folder_lock import FolderInUseError, occupying
from nirmill_agent.protocol.health import Health
from nirmill_agent.station.config.settings import BarcodeConfig, StationConfig
from nirmill_agent.station.control.client import NotRunningError, ask
from nirmill_agent.station.doctor.findings import Finding
from nirmill_drivers.driver import Driver, Identity, Reading
from nirmill_drivers.errors import InputError, NirmillError
from nirmill_drivers.ports.barcode import BarcodeReader
from nirmill_drivers.ports.deadline import Deadline

_ANSWER_S = 15.0
# A watched folder gives a file only once it has seen it lie still.
_RECORDING_S = 3.0


@dataclass(frozen=True)
class Running:
    """A daemon's own account. ``identity`` is None while its instrument is not connected."""

    health: Health
    identity: Identity | None
    configuration: str | None = None

    @classmethod
    def from_status(cls, data: dict[str, Any]) -> "Running":
        health: Health = data["health"]
        range_nm = np.array(data["range_nm"]) if data.get("range_nm") else None
        instrument = health["instrument"]
        identity = Identity(instrument["serial"], range_nm, simulated=health["simulated"])
        return cls(health, identity if instrument["connected"] else None, data.get("configuration"))


@contextmanager
def daemon_or_none(config: StationConfig) -> Iterator[Running | None]:
    """Yield the running daemon; or None, and let none start on the instrument meanwhile."""
    with ExitStack() as stack:
        yield _find_daemon(config, stack)


def _find_daemon(config: StationConfig, stack: ExitStack) -> Running | None:
    if not config.data_dir.is_dir():
        return None
    deadline = Deadline(_ANSWER_S)
    while deadline.left_s:
        try:
            stack.enter_context(occupying(config.data_dir, "station"))
            return None
        except FolderInUseError:
            try:
                return Running.from_status(ask(config.data_dir, "status", _ANSWER_S)["data"])
            except NotRunningError:
                # It is just starting or stopping, or another doctor is at work.
                time.sleep(0.1)
    raise NirmillError(
        "folder_held",
        "{data_dir}: another program holds this folder; try again",
        data_dir=config.data_dir,
    )


def probe(driver: Driver, timeout_s: float) -> Identity:
    """Open the instrument and take one scan, which shows that it works and what it covers."""
    with driver:
        identity = driver.open(timeout_s)
        reading = (
            _a_recording(driver, timeout_s) if driver.recorded else driver.read("sample", timeout_s)
        )
    return replace(identity, wavelengths_nm=reading.wavelengths_nm) if reading else identity


def _a_recording(driver: Driver, timeout_s: float) -> Reading | None:
    deadline = Deadline(min(_RECORDING_S, timeout_s))
    while deadline.left_s:
        # One unreadable file does not stop a station.
        with suppress(InputError):
            if reading := driver.read("sample", timeout_s):
                return reading
        time.sleep(0.1)
    return None


def probe_barcode(config: BarcodeConfig) -> Finding:
    with closing(BarcodeReader(str(config.port), config.baud)) as reader:
        reader.read(0)
    return Finding("ok", "barcode", str(config.port))
