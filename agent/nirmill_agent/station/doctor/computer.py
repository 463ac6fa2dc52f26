"""The checks of the computer itself: its runtime, its disk and its clock."""

import os
import platform
import shutil
import time
from importlib.metadata import version
from pathlib import Path

from nirmill_agent.protocol.health import Disk
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.records import JOURNAL_FILE
from nirmill_agent.station.clock import is_synced
from nirmill_agent.station.config.settings import StationConfig
from nirmill_agent.station.doctor.findings import Finding
from nirmill_agent.station.forecast import room_advice, with_forecast
from nirmill_agent.station.journal.store import RESERVE_BYTES, stored_state
from nirmill_drivers.errors import NirmillError

# The reserve file, and the write-ahead log at its largest.
_LEAST_FREE_BYTES = 4 * RESERVE_BYTES
_CLOCK_SLACK_S = 600.0


def runtime() -> Finding:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    text = (
        f"nirmill {version('nirmill')}, Python {platform.python_version()} on "
        f"{platform.machine()}, onnxruntime {onnxruntime.__version__}"
    )
    return Finding("ok", "runtime", text)


def disk(config: StationConfig, is_running: bool) -> Finding:
    folder = config.data_dir
    if not is_running:
        _require_writable(folder)
    used, free = _usage(folder)
    text = f"{folder}: {free / 1e6:.0f} MB free"
    if free < _LEAST_FREE_BYTES:
        raise NirmillError(
            "disk_low", "{text}; free some room, or move data_dir to a larger disk", text=text
        )
    if free + used < config.storage.budget_mb * 1e6:
        remedy = "so the journal may fill the disk; free some room, or lower storage.budget_mb"
        return Finding("warning", "disk", f"{text}, less than the budget, {remedy}")
    return Finding("ok", "disk", text)


def receipts(config: StationConfig, running: Disk | None) -> Finding:
    """``running`` is the daemon's own account. Without one, the room is estimated."""
    storage = config.storage
    if running is None:
        used, free = _usage(config.data_dir)
        heard = stored_state(config.data_dir / JOURNAL_FILE).get("receipts", {})
        budget = storage.budget_mb * 1e6
        running = with_forecast(
            Disk(used_bytes=used, budget_bytes=int(budget), free_bytes=free),
            min(budget - used, free),
            config.scan.every_s if config.scan.trigger == "interval" else None,
            [name for name in storage.consumers if name not in heard],
            storage.prune_unreceipted,
        )
    if advice := room_advice(running):
        return Finding("ok" if storage.prune_unreceipted else "warning", "receipts", advice)
    return Finding("ok", "receipts", f"from {' and '.join(storage.consumers) or 'nobody, as set'}")


def clock(config: StationConfig | None) -> Finding:
    now = timestamp()
    remedy = "connect the network, then run: sudo timedatectl set-ntp true"
    if is_synced():
        return Finding("ok", "clock", f"{now}, synchronised")
    journal = config and config.data_dir / JOURNAL_FILE
    if journal and journal.exists() and journal.stat().st_mtime > time.time() + _CLOCK_SLACK_S:
        raise NirmillError(
            "clock_behind_journal",
            "{now} is earlier than the journal's last entry; {remedy}",
            now=now,
            remedy=remedy,
        )
    effect = "results are marked so, and references expire at each reboot"
    return Finding("warning", "clock", f"{now}, not synchronised: {effect}; {remedy}")


def _usage(folder: Path) -> tuple[int, int]:
    """Return the bytes that the journal takes, and those that are free."""
    journal = folder / JOURNAL_FILE
    used = journal.stat().st_size if journal.exists() else 0
    return used, shutil.disk_usage(_nearest(folder)).free


def _nearest(folder: Path) -> Path:
    """Return the folder or, if the station has yet to create it, the place where it will."""
    return next(path for path in (folder, *folder.parents) if path.exists())


def _require_writable(folder: Path) -> None:
    place = _nearest(folder)
    if not place.is_dir():
        raise NirmillError(
            "not_a_folder", "{place} is not a folder; set another data_dir", place=place
        )
    if os.statvfs(place).f_flag & os.ST_RDONLY:
        raise NirmillError(
            "disk_read_only",
            "{place} is on a read-only disk; the card may be failing, so copy the data to a new "
            "one, or set another data_dir",
            place=place,
        )
    owner = place.stat().st_uid
    if place == folder and owner not in (0, os.geteuid()):
        # A technician need not be able to write here, so judge for the folder's owner.
        barred = [path for path in folder.glob(f"{JOURNAL_FILE}*") if path.stat().st_uid != owner]
    else:
        wanted = [place, *folder.glob(f"{JOURNAL_FILE}*"), *folder.glob("models")]
        barred = [path for path in wanted if not os.access(path, os.W_OK)]
    if barred:
        raise NirmillError(
            "folder_not_writable",
            "the station's user cannot write to {folder}; "
            "give it to that user with chown and chmod u+w, or set another data_dir",
            folder=barred[0],
        )
