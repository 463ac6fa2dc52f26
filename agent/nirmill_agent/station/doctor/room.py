"""The advice that ``doctor`` and ``status`` give on a journal that nobody empties."""

from nirmill_agent.protocol.health import Disk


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
