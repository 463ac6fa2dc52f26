"""A lot or a limit in one line, for replies, events and the terminal."""

from nirmill_agent.protocol.results import Bounds, LotProgress


def lot_text(lot: LotProgress) -> str:
    name = f"lot {lot['sample']}" if lot["sample"] else "lot"
    if "average" not in lot:
        return f"{name}: {lot['advice']}"
    average = lot["average"]
    routing = [f"{key} {average.get(key)}" for key in ("grade", "bin") if average.get(key)]
    standing = ", ".join([average["decision"], *routing])
    state = "is closed" if lot["closed"] else "is flowing"
    return "; ".join([f"{name} {state}: {standing}", *average["reasons"]])


def bounds_text(bounds: Bounds) -> str:
    parts = [f"min {bounds['min']:g}"] if "min" in bounds else []
    parts += [f"max {bounds['max']:g}"] if "max" in bounds else []
    return ", ".join(parts + ["by the plain value"] * (bounds.get("decide") == "value"))
