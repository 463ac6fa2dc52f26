"""How a lot stands, in one line."""

from nirmill_agent.protocol.results import LotProgress


def lot_text(lot: LotProgress) -> str:
    name = f"lot {lot['sample']}" if lot["sample"] else "lot"
    if "average" not in lot:
        return f"{name}: {lot['advice']}"
    average = lot["average"]
    routing = [f"{key} {average.get(key)}" for key in ("grade", "bin") if average.get(key)]
    standing = ", ".join([average["decision"], *routing])
    state = "is closed" if lot["closed"] else "is flowing"
    return "; ".join([f"{name} {state}: {standing}", *average["reasons"]])
