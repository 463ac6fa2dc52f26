"""The checks of a station, in order. A failure stops only those that depend on it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nirmill_agent.folder_lock import FolderInUseError, occupying
from nirmill_agent.model import Model
from nirmill_agent.mqtt import BrokerSettings, Link
from nirmill_agent.protocol.health import Health
from nirmill_agent.station.analysis.catalog import Catalog
from nirmill_agent.station.analysis.fitness import require_fit
from nirmill_agent.station.config.settings import BarcodeConfig, StationConfig, load_config
from nirmill_agent.station.control.client import NotRunningError, ask
from nirmill_agent.station.doctor import computer
from nirmill_agent.station.doctor.findings import Finding, check, within
from nirmill_drivers.driver import Driver, Identity, Reading
from nirmill_drivers.errors import InputError, NirmillError
from nirmill_drivers.ports.barcode import BarcodeReader
from nirmill_drivers.ports.deadline import Deadline

# Generous, for a busy Raspberry Pi with a slow card.
_LOAD_S = 120.0
_QUICK_S = 20.0
_GRACE_S = 3.0
_ANSWER_S = 15.0
# A watched folder gives a file only once it has seen it lie still.
_RECORDING_S = 3.0
_REINSTALL = "install nirmill again"
_CHECK_DISK = "check the disk, and that this user may read the station's files"


def examine(file: Path) -> Iterator[Finding]:
    runtime = check("runtime", _LOAD_S, computer.runtime, _REINSTALL)
    yield runtime
    try:
        config, driver = within(_LOAD_S, lambda: _configure(file), _CHECK_DISK)
    except NirmillError as error:
        yield Finding("FAILED", "configuration", str(error))
        for topic in ("instrument", "models", "broker", "disk", "receipts"):
            yield Finding("skipped", topic, "it needs the configuration")
        yield check("clock", _QUICK_S, lambda: computer.clock(None), _CHECK_DISK)
        return
    findings, identity, status = _daemon_and_devices(config, driver)
    health = status["health"] if status else None
    if status and status.get("configuration") != config.digest:
        edited = "was edited since the station started, so it is not in force; restart the station"
        yield Finding("FAILED", "configuration", f"{file}: {edited}")
    else:
        yield Finding("ok", "configuration", f"{file}: {config.site}/{config.station}")
    yield from findings
    if runtime.outcome == "ok":
        yield from _models(config, identity)
    else:
        yield Finding("skipped", "models", "it needs the runtime")
    yield check("broker", _QUICK_S, lambda: _broker(config.mqtt, health), "check mqtt.url")
    yield check("disk", _QUICK_S, lambda: computer.disk(config, bool(health)), _CHECK_DISK)
    disk = health["disk"] if health else None
    yield check("receipts", _QUICK_S, lambda: computer.receipts(config, disk), _CHECK_DISK)
    yield check("clock", _QUICK_S, lambda: computer.clock(config), _CHECK_DISK)


def _configure(file: Path) -> tuple[StationConfig, Driver]:
    config, context = load_config(file), None
    # The runtime and the models have checks of their own.
    with suppress(Exception):
        context = Catalog(config).driver_context()
    return config, config.create_driver(context)


def _daemon_and_devices(
    config: StationConfig, driver: Driver
) -> tuple[list[Finding], Identity | None, dict[str, Any] | None]:
    """Ask the daemon about its devices. Touch them only if there is certainly no daemon.

    Return the findings, the instrument if it is connected, and the daemon's status if it runs.
    """
    with ExitStack() as stack:
        try:
            status = within(2 * _QUICK_S, lambda: _status_or_lock(config, stack), _CHECK_DISK)
        except NirmillError as error:
            skipped = Finding("skipped", "instrument", "a station may be using it")
            return [Finding("FAILED", "daemon", str(error)), skipped], None, None
        if status is None:
            findings, identity = _try_devices(config, driver)
            return [Finding("ok", "daemon", "not running"), *findings], identity, None
    health, identity = status["health"], None
    if health["instrument"]["connected"]:
        range_nm = np.array(status["range_nm"]) if status.get("range_nm") else None
        identity = Identity(health["instrument"]["serial"], range_nm, simulated=health["simulated"])
    return list(_as_reported(health, identity)), identity, status


def _status_or_lock(config: StationConfig, stack: ExitStack) -> dict[str, Any] | None:
    """Return the daemon's status. If none runs, lock its folder until ``stack`` is closed."""
    if not config.data_dir.is_dir():
        return None
    deadline = Deadline(_ANSWER_S)
    while deadline.left_s:
        try:
            stack.enter_context(occupying(config.data_dir, "station"))
            return None
        except FolderInUseError:
            try:
                return ask(config.data_dir, "status", _ANSWER_S)["data"]
            except NotRunningError:
                # It is just starting or stopping, or another doctor is at work.
                time.sleep(0.1)
    raise NirmillError(
        "folder_held",
        "{data_dir}: another program holds this folder; try again",
        data_dir=config.data_dir,
    )


def _as_reported(health: Health, identity: Identity | None) -> Iterator[Finding]:
    yield Finding("ok", "daemon", f"running, with {health['seq']} results")
    alarms = {alarm["code"]: alarm["message"] for alarm in health["alarms"]}
    # The broker has a check of its own.
    alarms.pop("broker", None)
    if "instrument" in alarms or identity is None:
        absent = "it is not connected; check its cable and power"
        yield Finding("FAILED", "instrument", alarms.pop("instrument", absent))
    else:
        yield _instrument(health["instrument"]["driver"], identity)
    for code, message in alarms.items():
        yield Finding("FAILED", code.replace("_", " "), message)


def _try_devices(config: StationConfig, driver: Driver) -> tuple[list[Finding], Identity | None]:
    timeout_s, identity = config.scan.timeout_s, None
    try:
        remedy = "check its cable and power, or raise scan.timeout_s"
        identity = within(2 * timeout_s + _GRACE_S, lambda: _probe(driver, timeout_s), remedy)
        findings = [_instrument(config.driver, identity)]
    except NirmillError as error:
        findings = [Finding("FAILED", "instrument", str(error))]
    if barcode := config.barcode:
        findings.append(check("barcode", _QUICK_S, lambda: _probe_barcode(barcode), "replug it"))
    return findings, identity


def _probe(driver: Driver, timeout_s: float) -> Identity:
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


def _probe_barcode(config: BarcodeConfig) -> Finding:
    with closing(BarcodeReader(str(config.port), config.baud)) as reader:
        reader.read(0)
    return Finding("ok", "barcode", str(config.port))


def _instrument(driver: str, identity: Identity) -> Finding:
    facts = [" ".join(filter(None, (driver, identity.serial)))]
    if (axis := identity.wavelengths_nm) is not None:
        facts.append(f"{axis[0]:.0f}-{axis[-1]:.0f} nm")
    return Finding("ok", "instrument", ", ".join(facts + ["SIMULATED"] * identity.simulated))


def _models(config: StationConfig, identity: Identity | None) -> Iterator[Finding]:
    try:
        catalog = within(_LOAD_S, lambda: Catalog(config), _CHECK_DISK)
    except NirmillError as error:
        yield Finding("FAILED", "models", str(error))
        return
    yield from (Finding("FAILED", "models", fault) for fault in catalog.faults.values())
    for product, definition in catalog.definitions.items():
        if definition.collects:
            yield Finding("ok", "models", f"{product} has none, so it collects scans")
        for name, model in catalog.slots(product).items():
            yield _model(f"{product}/{name}", model, identity)


def _model(name: str, model: Model, identity: Identity | None) -> Finding:
    fault = None
    try:
        if identity is not None:
            require_fit(model, identity)
    except NirmillError as error:
        fault = str(error)
    serial = identity.serial if identity else None
    # The files in a folder may yet name their instrument.
    if fault := fault or (serial and model.foreign_instrument(serial)):
        return Finding("FAILED", "models", f"{name}: {fault}")
    first, last = model.wavelengths_nm[[0, -1]]
    text = f"{name}: {model.id} passes its self-test, and needs {first:.0f}-{last:.0f} nm"
    if identity is None or identity.wavelengths_nm is None:
        remedy = "run this again when the instrument has given a scan"
        return Finding("warning", "models", f"{text}, which cannot be compared yet; {remedy}")
    return Finding("ok", "models", text)


def _broker(settings: BrokerSettings | None, health: Health | None) -> Finding:
    if settings is None:
        return Finding("skipped", "broker", "there is no [mqtt] table, so the station only records")
    if settings.client_id and health:
        # A second connection under the fixed id would throw the daemon off.
        faults = [each["message"] for each in health["alarms"] if each["code"] == "broker"]
        return Finding("FAILED" if faults else "ok", "broker", "".join(faults) or settings.url)
    # With an id of its own, no will and no message, the daemon and its consumers notice nothing.
    with Link(settings, "nirmill-doctor", lambda event: None) as link:
        terms = link.wait_connected()
    text = f"{settings.url}, MQTT {'5' if terms.mqtt5 else '3.1.1'}"
    if not terms.retains:
        effect = "displays start empty; switch retained messages on"
        return Finding("warning", "broker", f"{text}, retains nothing, so {effect}")
    return Finding("ok", "broker", text)
