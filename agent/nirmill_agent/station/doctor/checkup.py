"""The checks of a station, in order. A failure stops only those that depend on it."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from nirmill_agent.model import Model
from nirmill_agent.mqtt import BrokerSettings, Link
from nirmill_agent.station.analysis.catalog import Catalog, require_fit
from nirmill_agent.station.config.settings import StationConfig, load_config
from nirmill_agent.station.doctor import computer
from nirmill_agent.station.doctor.findings import Finding, check, within
from nirmill_agent.station.doctor.instrument import Running, daemon_or_none, probe, probe_barcode
from nirmill_drivers.driver import Driver, Identity
from nirmill_drivers.errors import NirmillError

# Generous, for a busy Raspberry Pi with a slow card.
_LOAD_S = 120.0
_QUICK_S = 20.0
_GRACE_S = 3.0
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
    findings, identity, running = _meet(config, driver)
    if running and running.configuration != config.digest:
        edited = "was edited since the station started, so it is not in force; restart the station"
        yield Finding("FAILED", "configuration", f"{file}: {edited}")
    else:
        yield Finding("ok", "configuration", f"{file}: {config.site}/{config.station}")
    yield from findings
    if runtime.outcome == "ok":
        yield from _models(config, identity)
    else:
        yield Finding("skipped", "models", "it needs the runtime")
    yield check("broker", _QUICK_S, lambda: _broker(config.mqtt, running), "check mqtt.url")
    yield check("disk", _QUICK_S, lambda: computer.disk(config, bool(running)), _CHECK_DISK)
    disk = running.health["disk"] if running else None
    yield check("receipts", _QUICK_S, lambda: computer.receipts(config, disk), _CHECK_DISK)
    yield check("clock", _QUICK_S, lambda: computer.clock(config), _CHECK_DISK)


def _configure(file: Path) -> tuple[StationConfig, Driver]:
    config, context = load_config(file), None
    # The runtime and the models have checks of their own.
    with suppress(Exception):
        context = Catalog(config).driver_context()
    return config, config.create_driver(context)


def _meet(
    config: StationConfig, driver: Driver
) -> tuple[list[Finding], Identity | None, Running | None]:
    """Ask the daemon about its devices. Touch them only if there is certainly no daemon."""
    with ExitStack() as stack:
        try:
            running = within(
                2 * _QUICK_S, lambda: stack.enter_context(daemon_or_none(config)), _CHECK_DISK
            )
        except NirmillError as error:
            skipped = Finding("skipped", "instrument", "a station may be using it")
            return [Finding("FAILED", "daemon", str(error)), skipped], None, None
        if running:
            return list(_as_reported(running)), running.identity, running
        findings, identity = _try_devices(config, driver)
        return [Finding("ok", "daemon", "not running"), *findings], identity, None


def _as_reported(running: Running) -> Iterator[Finding]:
    health = running.health
    yield Finding("ok", "daemon", f"running, with {health['seq']} results")
    alarms = {alarm["code"]: alarm["message"] for alarm in health["alarms"]}
    # The broker has a check of its own.
    alarms.pop("broker", None)
    if "instrument" in alarms or running.identity is None:
        absent = "it is not connected; check its cable and power"
        yield Finding("FAILED", "instrument", alarms.pop("instrument", absent))
    else:
        yield _instrument(health["instrument"]["driver"], running.identity)
    for code, message in alarms.items():
        yield Finding("FAILED", code.replace("_", " "), message)


def _try_devices(config: StationConfig, driver: Driver) -> tuple[list[Finding], Identity | None]:
    timeout_s, identity = config.scan.timeout_s, None
    try:
        remedy = "check its cable and power, or raise scan.timeout_s"
        identity = within(2 * timeout_s + _GRACE_S, lambda: probe(driver, timeout_s), remedy)
        findings = [_instrument(config.driver, identity)]
    except NirmillError as error:
        findings = [Finding("FAILED", "instrument", str(error))]
    if barcode := config.barcode:
        findings.append(check("barcode", _QUICK_S, lambda: probe_barcode(barcode), "replug it"))
    return findings, identity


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


def _broker(settings: BrokerSettings | None, running: Running | None) -> Finding:
    if settings is None:
        return Finding("skipped", "broker", "there is no [mqtt] table, so the station only records")
    if settings.client_id and running:
        # A second connection under the fixed id would throw the daemon off.
        faults = [each["message"] for each in running.health["alarms"] if each["code"] == "broker"]
        return Finding("FAILED" if faults else "ok", "broker", "".join(faults) or settings.url)
    # With an id of its own, no will and no message, the daemon and its consumers notice nothing.
    with Link(settings, "nirmill-doctor", lambda event: None) as link:
        terms = link.wait_connected()
    text = f"{settings.url}, MQTT {'5' if terms.mqtt5 else '3.1.1'}"
    if not terms.retains:
        effect = "displays start empty; switch retained messages on"
        return Finding("warning", "broker", f"{text}, retains nothing, so {effect}")
    return Finding("ok", "broker", text)
