"""A lot or a limit in one line, for replies, events and the terminal."""

from collections.abc import Mapping
from typing import Any

from nirmill_agent.protocol.results import Bounds, Findings, LotProgress


def lot_text(lot: LotProgress) -> str:
    name = f"lot {lot['sample']}" if lot["sample"] else "lot"
    if "average" not in lot:
        return f"{name}: {lot['advice']}"
    state = "is closed" if lot["closed"] else "is flowing"
    return "; ".join(
        [f"{name} {state}: {outcome_text(lot['average'])}", *lot["average"]["reasons"]]
    )


def outcome_text(findings: Findings) -> str:
    routing = (f"{key} {findings.get(key)}" for key in ("grade", "bin") if findings.get(key))
    return ", ".join([findings["decision"], *routing])


def bounds_text(bounds: Bounds) -> str:
    parts = [f"min {bounds['min']:g}"] if "min" in bounds else []
    parts += [f"max {bounds['max']:g}"] if "max" in bounds else []
    parts += filter(None, [" or ".join(bounds.get("classes", ()))])
    return ", ".join(parts + ["by the plain value"] * (bounds.get("decide") == "value"))


def changes_text(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Compare two products' tables: say how each limit changed, and which other keys did."""
    was, now = old.get("limits", {}), new.get("limits", {})
    limits = [
        f"{target} from {bounds_text(was.get(target, {})) or 'no limit'} "
        f"to {bounds_text(now.get(target, {})) or 'no limit'}"
        for target in was | now
        if was.get(target) != now.get(target)
    ]
    return limits + [
        key for key in {**old, **new} if key != "limits" and old.get(key) != new.get(key)
    ]
