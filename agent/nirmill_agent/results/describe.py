"""Results and health in plain words, for a terminal."""

from collections.abc import Iterator

from nirmill_agent.csv_table import Cell
from nirmill_agent.protocol.health import Disk, Health, ReferenceState
from nirmill_agent.protocol.results import Bounds, Measurement, Result


def result_rows(result: Result) -> tuple[list[str], list[list[Cell]]]:
    """Return one result as a table with the columns of ``nirmill predict``."""
    cells: dict[str, Cell] = {"sample": result["sample"], "status": result["status"]}
    for target, part in result["values"].items():
        cells |= {
            target: part["value"],
            f"{target}_low": part["low"],
            f"{target}_high": part["high"],
        }
        if "limit" in part:
            cells[f"{target}_limit"] = part["limit"]["outcome"]
    for name, check in result["authenticity"].items():
        cells |= {f"{name}_verdict": check["verdict"], f"{name}_score": check["score"]}
    if result["simulated"]:
        cells["simulated"] = "true"
    return list(cells), [list(cells.values())]


def measurement_text(part: Measurement) -> str:
    if part["value"] is None:
        return "no value"
    unit = f" {part['unit']}" if part["unit"] else ""
    basis = f" at {part['moisture_basis']:g}% moisture" if "moisture_basis" in part else ""
    text = f"{part['value']:.5g}{unit}{basis} ({part['low'] or 0:.5g} to {part['high'] or 0:.5g})"
    text += f", {part['status']}"
    if "limit" in part:
        text += f"; limit {bounds_text(part['limit'])}: {part['limit']['outcome']}"
    return text


def bounds_text(bounds: Bounds) -> str:
    parts = [f"min {bounds['min']:g}"] if "min" in bounds else []
    parts += [f"max {bounds['max']:g}"] if "max" in bounds else []
    return ", ".join(parts + ["by the plain value"] * (bounds.get("decide") == "value"))


def aligned(facts: Iterator[tuple[str, str]]) -> Iterator[str]:
    """Lay out named facts, with no control character that a terminal would obey."""
    for name, text in facts:
        line = f"{name:<13} {text}".rstrip()
        yield line if line.isprintable() else repr(line)[1:-1]


def health_lines(health: Health) -> Iterator[str]:
    return aligned(_health_facts(health))


def _health_facts(health: Health) -> Iterator[tuple[str, str]]:
    simulated = " (SIMULATED)" if health["simulated"] else ""
    yield "station", f"{health['site']}/{health['station']}{simulated}"
    yield "scanning", f"{'yes' if health['scanning'] else 'NO'}, trigger: {health['trigger']}"
    yield from _instrument_facts(health)
    yield from _product_facts(health)
    yield "journal", f"{health['journal']}, newest seq {health['seq']}"
    yield "backlog", f"{health['backlog']} results not yet with the broker"
    receipts = ", ".join(f"{name} up to {seq}" for name, seq in health["receipts"].items())
    yield "receipts", receipts or "none"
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


def room_advice(disk: Disk) -> str | None:
    """Say how long a station can go on, if its results are piling up for want of receipts."""
    silent, days = disk.get("silent_consumers"), disk.get("days_left")
    if not silent:
        return None
    lack = f"nobody sends receipts as {' or '.join(silent)}"
    room = f"there is room for about {disk['results_left']:,} more results"
    pace = ""
    if days is None:
        days, pace = disk["results_left"] / (24 * 60), " at one scan a minute"
    room += f", or {days:,.{0 if days >= 10 else 1}f} days{pace}"
    if disk["prune_unreceipted"]:
        return f"{lack}; {room}, and then the oldest are deleted"
    remedy = "start the hub or, to keep a rolling history, set storage.prune_unreceipted = true"
    return f"{lack}; {room}, and then scanning stops; {remedy}"


def _product_facts(health: Health) -> Iterator[tuple[str, str]]:
    unselected = "recognised from each scan" if "identify" in health else "none selected"
    yield "product", health["product"] or unselected
    if health["sample"]:
        tags = (f"{name}={value}" for name, value in health.get("tags", {}).items())
        yield "next sample", ", ".join([health["sample"], *tags])
    if "lost_id" in health:
        yield "LOST ID", health["lost_id"]["message"]
    if model := health.get("identify"):
        yield "model", f"identify: {model['id']}, {model['why']}"
    for name, product in health["products"].items():
        for model in product["models"]:
            outputs = ", ".join(model["targets"])
            yield "model", f"{name}/{model['slot']}: {model['id']} ({outputs}), {model['why']}"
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
