"""How long the journal's room lasts without receipts, and the advice on that."""

from nirmill_agent.protocol.health import Disk

#: The size of a result with a scan of 228 points, until the journal holds enough to measure.
TYPICAL_RESULT_BYTES = 3400
_DAY_S = 86_400


def with_forecast(
    disk: Disk,
    room_bytes: float,
    every_s: float | None,
    silent_consumers: list[str],
    prune_unreceipted: bool,
    result_bytes: float = TYPICAL_RESULT_BYTES,
) -> Disk:
    """Add how long the room would last if no further receipt came."""
    results_left = max(0, int(room_bytes / result_bytes))
    return {
        **disk,
        "results_left": results_left,
        "days_left": round(results_left * every_s / _DAY_S, 1) if every_s else None,
        "silent_consumers": silent_consumers,
        "prune_unreceipted": prune_unreceipted,
    }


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
