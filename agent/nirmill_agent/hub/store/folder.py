"""A hub's data folder, and the files that tell whether a hub has run in it or has left it."""

from pathlib import Path

from nirmill_agent.folder_lock import unusable_folder
from nirmill_agent.hub.store.database import Location, StoreError
from nirmill_agent.records import JOURNAL_FILE
from nirmill_drivers.errors import InputError

#: Shows that a hub has run in a folder.
MARKER_FILE = "hub.lock"
#: Names the database to which a folder's hub has moved.
_MOVED_FILE = "hub.moved"


def mark_as_used(location: Location) -> None:
    if location.file:
        location.file.with_name(MARKER_FILE).touch()


def mark_as_moved(folder: Path, destination: Location) -> None:
    (folder / _MOVED_FILE).write_text(f"{destination}\n")


def require_in_use(location: Location) -> None:
    """Refuse a folder whose hub has moved: its database is out of date, and must stay unused."""
    if moved := how_moved(location):
        raise InputError(
            "hub_moved",
            "{moved}; give that database, or delete {moved_file} to go back",
            moved=moved,
            moved_file=_MOVED_FILE,
        )


def how_moved(location: Location) -> str | None:
    marker = location.file and location.file.with_name(_MOVED_FILE)
    if not (marker and marker.exists()):
        return None
    return f"{location.folder}: its hub has moved to {marker.read_text().strip()}"


def prepare_folder(location: Location) -> None:
    """Create the folder, or refuse one that is a station's or has lost its database."""
    if (folder := location.folder) is None:
        return
    if (folder / JOURNAL_FILE).exists():
        raise InputError(
            "folder_of_station",
            "{folder}: is a station's data folder; give the hub one of its own",
            folder=folder,
        )
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o750)
    except OSError as error:
        raise unusable_folder(folder, error) from None
    file = location.file
    if file and (folder / MARKER_FILE).exists() and not (file.exists() and file.stat().st_size):
        raise StoreError(
            "hub_data_missing",
            "{location}: is empty or missing, though a hub has run here. Restore it from a "
            "backup, or delete {marker} to start afresh with what the stations still hold, and "
            "with no accounts",
            location=location,
            marker=folder / MARKER_FILE,
        )
