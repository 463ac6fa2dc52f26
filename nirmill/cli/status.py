"""``nirmill status``"""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from nirmill.cli.output import aligned
from nirmill.cli.station import INSTALLED, AsJson, StationFile, ask_station
from nirmill_agent.protocol.health import Health, ReferenceState
from nirmill_agent.protocol.wire import encode
from nirmill_agent.results.wording import bounds_text, lot_text
from nirmill_agent.station.forecast import room_advice
from nirmill_agent.station.outputs.registers import COILS, register_map


def status(
    file: StationFile = INSTALLED,
    as_json: AsJson = False,
    show_all: Annotated[
        bool, typer.Option("--all", help="Add the models' slots, receipts and Modbus registers.")
    ] = False,
) -> None:
    """Show a running station's instrument, references, models, backlog and alarms."""
    state = ask_station(file, "status")["data"]
    if as_json:
        print(encode(state["health"]).decode())
    else:
        facts = [*_health_facts(state["health"]), *_intake_facts(state)]
        print(*aligned([*facts, *(_details(state) if show_all else ())]), sep="\n")


def _health_facts(health: Health) -> Iterator[tuple[str, str]]:
    simulated = " (SIMULATED)" if health["simulated"] else ""
    yield "station", f"{health['site']}/{health['station']}{simulated}"
    yield "scanning", f"{'yes' if health['scanning'] else 'NO'}, trigger: {health['trigger']}"
    yield from _instrument_facts(health)
    yield from _product_facts(health)
    yield "journal", f"{health['journal']}, newest seq {health['seq']}"
    yield "backlog", f"{health['backlog']} results not yet with the broker"
    disk = health["disk"]
    used, budget, free = disk["used_bytes"], disk["budget_bytes"], disk["free_bytes"]
    yield "disk", f"{used / 1e6:.1f} of {budget / 1e6:g} MB used; {free / 1e6:.0f} MB free"
    if advice := room_advice(disk):
        yield "room", advice
    yield "clock", f"{health['time']}, {'' if health['clock_synced'] else 'not '}synchronised"
    for alarm in health["alarms"]:
        yield "ALARM", alarm["message"]
    if not health["alarms"]:
        yield "alarms", "none"


def _product_facts(health: Health) -> Iterator[tuple[str, str]]:
    unselected = "recognised from each scan" if "identify" in health else "none selected"
    yield "product", health["product"] or unselected
    if health["sample"]:
        tags = (f"{name}={value}" for name, value in health.get("tags", {}).items())
        yield "next sample", ", ".join([health["sample"], *tags])
    if "lost_id" in health:
        yield "LOST ID", health["lost_id"]["message"]
    if model := health.get("identify"):
        yield "model", f"identify: {model['id']}"
    for name, product in health["products"].items():
        if in_force := product.get("definition"):
            yield "in force", f"{name}: version {in_force['version']}, {in_force['how']}"
        if not product["models"]:
            yield "model", f"{name}: none, so it collects scans"
        for model in product["models"]:
            yield "model", f"{name}: {model['id']} ({', '.join(model['targets'])})"
        for target, bounds in product["limits"].items():
            yield "limit", f"{name}/{target}: {bounds_text(bounds)}"
        if "check_due" in product:
            yield "CHECK DUE", f"{name}: {product['check_due']}"


def _instrument_facts(health: Health) -> Iterator[tuple[str, str]]:
    instrument = health["instrument"]
    name = " ".join(filter(None, (instrument["driver"], instrument["serial"])))
    yield "instrument", f"{name}, {'connected' if instrument['connected'] else 'NOT CONNECTED'}"
    if instrument["temperature_c"] is not None:
        yield "temperature", f"{instrument['temperature_c']:.1f} °C"
    if instrument["lamp_level"] is not None:
        yield "lamp", f"{instrument['lamp_level']:.0%} of its level at {instrument['lamp_since']}"
    for subject, state in health["references"].items():
        yield "reference", f"{subject}: {_reference_text(state)}"
    if check := health["check_cell"]:
        deviation = check["deviation"]
        standing = "in the baseline" if deviation is None else f"{deviation:.0%} of its limit"
        yield "check cell", f"scan {check['scans']} at {check['time']}, {standing}"


def _reference_text(state: ReferenceState) -> str:
    age = "" if state["age_s"] is None else f", {state['age_s'] / 60:.0f} min old"
    return f"{'valid' if state['valid'] else 'NOT VALID'}{age}"


def _intake_facts(state: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if lot := state["health"].get("lot"):
        yield "lot", lot_text(lot).removeprefix("lot").lstrip(": ")
    if modbus := state.get("modbus"):
        yield "modbus", f"{modbus['host']} port {modbus['port']}"


def _details(state: dict[str, Any]) -> Iterator[tuple[str, str]]:
    health: Health = state["health"]
    if model := health.get("identify"):
        yield "slot", f"identify: {model['id']}, {model['why']}"
    for name, product in health["products"].items():
        for model in product["models"]:
            yield "slot", f"{name}/{model['slot']}: {model['id']}, {model['why']}"
    receipts = ", ".join(f"{name} up to {seq}" for name, seq in health["receipts"].items())
    yield "receipts", receipts or "none"
    if modbus := state.get("modbus"):
        yield "registers", "input registers, from 0:"
        for address, meaning in register_map(modbus["values"]):
            yield f"  {address}", meaning
        for coil, meaning in enumerate(COILS if modbus["allow_writes"] else ()):
            yield f"  coil {coil}", f"{meaning}; or write holding register {coil}"
