"""Starts a new journal id whenever the old one might number two different results alike.

That is so after damage, and on a card that was cloned or restored from a backup. A copy of the
files, or a card in another computer, shows at start-up. An image put back into the same computer
shows only when a consumer's receipt contradicts the journal.
"""

import sqlite3
from contextlib import suppress
from pathlib import Path

import msgspec

from nirmill_agent.files import replacing
from nirmill_agent.protocol.commands import Receipt
from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.wire import Place, parse_time
from nirmill_agent.records.tables import store_event, store_result, store_spectrum
from nirmill_agent.station.journal.journal import IN_VOLUME, Journal, Volume

_BOARD_SERIAL = Path("/sys/firmware/devicetree/base/serial-number")


def begin_run(journal: Journal) -> None:
    """Make sure that there is a journal id which this station may go on with."""
    store = journal.store
    journal.reload()
    home = _home(journal)
    why = store.salvaged
    if why is None and journal.volumes and store.recall("home") != home:
        why = "the data folder was copied, restored or given another station's name"
    if why or not journal.volumes:
        with store.transaction(home=home, run_starts=[0]) as database:
            _announce(journal, database, journal.open_volume(database), why)
        store.salvaged = None
        journal.reload()
    starts = {*store.recall("run_starts", []), journal.current.seq}
    store.remember("run_starts", sorted(starts))


def check_receipt(journal: Journal, receipt: Receipt) -> bool:
    """Return whether the receipt is about results that this station made."""
    volume, seq = journal.volumes.get(receipt["journal"]), receipt["seq"]
    if volume is None:
        return False
    if "time" not in receipt or seq == 0:
        return seq <= volume.seq
    own = journal.result_from(volume, seq)
    # A consumer's database may give the same moment back in another notation.
    contradicted = seq > volume.seq or bool(
        own and own["seq"] == seq and parse_time(own["time"]) != parse_time(receipt["time"])
    )
    if volume is journal.current:
        # Two histories can only part where a run began, and not before a result that both hold.
        starts: list[int] = journal.store.recall("run_starts", [])
        if contradicted:
            _fork(journal, shared_seq=min([*starts, seq - 1, volume.seq]))
        elif own and own["seq"] == seq:
            journal.store.remember("run_starts", [start for start in starts if start >= seq])
    return not contradicted


def _fork(journal: Journal, shared_seq: int) -> None:
    """Move the results after ``shared_seq`` to a new id, where receipts can vouch for them."""
    old = journal.current
    why = "a consumer holds other results under the same numbers: this card was restored or cloned"
    with journal.store.transaction(run_starts=[0]) as database:
        new = journal.open_volume(database)
        _announce(journal, database, new, why)
        while result := journal.result_from(old, shared_seq + 1):
            spectrum = journal.spectrum_of(result)
            was = Place(journal=old.id, seq=result["seq"], time=result["time"])
            seq = result["seq"] - shared_seq
            store_result(database, {**result, "journal": new.id, "seq": seq, "was": was})
            store_spectrum(database, {**spectrum, "journal": new.id, "seq": seq})
        _repeat_corrections(database, old, new, shared_seq)
        database.execute("UPDATE journals SET seq = ? WHERE journal = ?", (shared_seq, old.id))
    journal.reload()


def _repeat_corrections(
    database: sqlite3.Connection, old: Volume, new: Volume, shared_seq: int
) -> None:
    # Consumers cannot see gaps among the old id's events either, since those numbers were reused.
    query = f"SELECT message FROM events WHERE {IN_VOLUME} AND kind = 'correction' ORDER BY number"
    for (message,) in database.execute(query, old.key).fetchall():
        event: Event = msgspec.json.decode(message)
        place = event["correction"]
        if place["journal"] == old.id and place["seq"] > shared_seq:
            place.update({"journal": new.id, "seq": place["seq"] - shared_seq})
        _append(database, new, event)


def _announce(journal: Journal, database: sqlite3.Connection, new: Volume, why: str | None) -> None:
    if why is not None:
        message = f"{why}; results continue in journal {new.id}"
        _append(database, new, journal.draft_event("notice", "new_journal", message))


def _append(database: sqlite3.Connection, volume: Volume, event: Event) -> None:
    volume.events += 1
    store_event(database, {**event, "journal": volume.id, "number": volume.events})


def _home(journal: Journal) -> list[str | int]:
    """Describe where the journal lives, by marks that no copy keeps."""
    anchor = journal.store.folder / "anchor"
    if not anchor.exists():
        with replacing(anchor) as scratch:
            scratch.touch()
    board = ""
    with suppress(OSError):
        board = _BOARD_SERIAL.read_bytes().hex()
    return [journal.origin["site"], journal.origin["station"], board, anchor.stat().st_ctime_ns]
