"""Starts a new journal id whenever the old one might number two different results alike.

That is so after damage or loss, and on a card that was cloned or restored from a backup. A copy of
the files, or a card in another computer, shows at start-up. An image put back into the same
computer shows only when a consumer's receipt contradicts the journal.
"""

import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

from nirmill_agent.files import replacing
from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.lots import Lot
from nirmill_agent.protocol.wire import Place
from nirmill_agent.records.sealed import key_of
from nirmill_agent.records.source import Selection
from nirmill_agent.station.journal.journal import Journal, Volume
from nirmill_agent.station.journal.recovery.salvage import new_aside
from nirmill_agent.station.journal.tables import writing
from nirmill_agent.station.journal.tables.reading import IN_VOLUME, NUMBER, JournalRecords

_BOARD_SERIAL = Path("/sys/firmware/devicetree/base/serial-number")
_RESTORED = (
    "a consumer holds other results under the same numbers: this card was restored or cloned"
)


def begin_run(journal: Journal) -> None:
    """Make sure that there is a journal id which this station may go on with."""
    store = journal.store
    journal.reload()
    home, former_home = _home(journal), store.recall("home")
    state: dict[str, Any] = {"home": home, "run_starts": [0]}
    loss = _loss(journal)
    if loss and not store.salvaged:
        aside = new_aside(store.folder)
        with suppress(OSError):
            aside.mkdir()
            (aside / "loss.txt").write_text(f"{loss}\n")
    why = damage = "; ".join(filter(None, (store.salvaged, loss)))
    if former_home and former_home[:2] != home[:2] and former_home[2:] == home[2:]:
        why = why or f"the station was renamed from {'/'.join(former_home[:2])}"
        state["inherited"] = _inheritance(journal, former_home[:2])
    elif journal.volumes and former_home != home:
        why = why or "the data folder was copied or restored"
    if why or not journal.volumes:
        with store.transaction(**state) as database:
            if damage:
                _restore_from_witness(journal, database)
            _announce(journal, database, journal.open_volume(database), why)
        store.salvaged = None
        journal.reload()
    journal.note_position()
    if not journal.witness.has_keys:
        with store.reading() as database:
            journal.witness.took(key for (key,) in database.execute("SELECT key FROM taken"))
    starts = {*store.recall("run_starts", []), journal.current.seq}
    store.remember("run_starts", sorted(starts))


def _loss(journal: Journal) -> str | None:
    """Say what the journal is known to have held, and no longer does."""
    seen = journal.witness.position
    volume = journal.volumes.get(seen.journal or "", Volume("", "", ""))
    if seen.journal is None or (volume.id and volume is not journal.current):
        return None
    lost = [
        f"{stream} {volume.newest(stream) + 1} to {seen.newest[stream]}"
        for stream in NUMBER
        if seen.newest.get(stream, 0) > volume.newest(stream)
    ]
    return f"journal {seen.journal} has lost {', '.join(lost)}" if lost else None


def _restore_from_witness(journal: Journal, database: sqlite3.Connection) -> None:
    """A source's scan is read again only if its result is lost and never left the station."""
    seen = journal.witness.position
    query = "UPDATE journals SET seq = max(seq, ?) WHERE journal = ?"
    database.execute(query, (seen.newest.get("results", 0), seen.journal))
    held = f"SELECT 1 FROM results WHERE {IN_VOLUME} AND seq = ?"
    for key, name, seq in journal.witness.taken():
        volume = journal.volumes.get(name)
        is_sent = seq <= seen.sent.get(name, 0)
        if is_sent or (volume and database.execute(held, (*volume.key, seq)).fetchone()):
            writing.insert(database, "taken", or_else="IGNORE", key=key)


def _inheritance(journal: Journal, former_name: list[str]) -> dict[str, int]:
    """Return the journals that go out under the new name, and how far each was receipted."""
    inherited: dict[str, int] = journal.store.recall("inherited", {})
    receipts = journal.store.recall("receipts", {}).values()
    return {
        volume.id: min((seqs.get(volume.id, 0) for seqs in receipts), default=0)
        for volume in journal.volumes.values()
        if volume.id in inherited or [volume.site, volume.station] == former_name
    }


def confirm(journal: Journal, seq: int) -> None:
    """Note that a consumer holds the same result at ``seq``, so no history parted before it."""
    starts: list[int] = journal.store.recall("run_starts", [])
    journal.store.remember("run_starts", [start for start in starts if start >= seq])


def fork(journal: Journal, contradicted_seq: int) -> None:
    """Move the results in doubt to a new id, where receipts can vouch for them."""
    old = journal.current
    # Two histories can only part where a run began.
    shared_seq = min([*journal.store.recall("run_starts", []), contradicted_seq - 1, old.seq])
    with journal.store.transaction(run_starts=[0]) as database:
        records, own = JournalRecords(database), Selection(old.site, old.station)
        revisions = (sealed.open() for sealed in records.lots(own))
        lots = list({lot["id"]: lot for lot in revisions if lot["journal"] == old.id}.values())
        # A lot's scans must all lie in one journal.
        for lot in sorted(lots, key=lambda lot: -max(_scans_in(lot, old), default=0)):
            if max(scans := _scans_in(lot, old), default=0) > shared_seq:
                shared_seq = min(shared_seq, min(scans) - 1)
        new = journal.open_volume(database)
        _announce(journal, database, new, _RESTORED)

        def relocate(place: Any) -> None:
            if place["journal"] == old.id and place["seq"] > shared_seq:
                place.update(journal=new.id, seq=place["seq"] - shared_seq)

        while result := journal.result_from(old, shared_seq + 1):
            spectrum = journal.spectrum_of(result)
            writing.delete_result(database, key_of(result, result))
            result["was"] = Place(journal=old.id, seq=result["seq"], time=result["time"])
            for place in filter(None, (result, spectrum, result.get("corrects"))):
                relocate(place)
            writing.insert_result(database, result, spectrum)
        # The numbers of events and lots were reused too, so those that matter are repeated.
        for event in [sealed.open() for sealed in records.events("correction", own)]:
            if event["journal"] == old.id:
                relocate(event["correction"])
                _append(database, new, event)
        for lot in lots:
            if "revised" in lot or max(_scans_in(lot, old), default=0) > shared_seq:
                writing.insert_lot(database, _moved_lot(lot, old, new, shared_seq))
        database.execute("UPDATE journals SET seq = ? WHERE journal = ?", (shared_seq, old.id))
    journal.reload()
    journal.note_position()


def _scans_in(lot: Lot, volume: Volume) -> list[int]:
    is_there = lot.get("scans_journal", lot["journal"]) == volume.id
    return [*lot["scans"], *lot["flagged"]] if is_there else []


def _moved_lot(lot: Lot, old: Volume, new: Volume, shared_seq: int) -> Lot:
    new.lots += 1
    moved: Lot = {**lot, "journal": new.id, "number": new.lots, "revision": lot["revision"] + 1}
    moved |= {"revised": "renumbered after the card was restored", "history": True}
    if max(_scans_in(lot, old), default=0) <= shared_seq:
        return {**moved, "scans_journal": lot.get("scans_journal", old.id)}
    moved.pop("scans_journal", None)
    moved["scans"] = [seq - shared_seq for seq in lot["scans"]]
    moved["flagged"] = [seq - shared_seq for seq in lot["flagged"]]
    if totals := lot.get("stream"):
        moved["stream"] = {**totals, "first_seq": max(1, totals["first_seq"] - shared_seq)}
    return moved


def _announce(journal: Journal, database: sqlite3.Connection, new: Volume, why: str) -> None:
    if why:
        message = f"{why}; results continue in journal {new.id}"
        _append(database, new, journal.draft_event("notice", "new_journal", message))


def _append(database: sqlite3.Connection, volume: Volume, event: Event) -> None:
    volume.events += 1
    writing.insert_event(database, {**event, "journal": volume.id, "number": volume.events})


def _home(journal: Journal) -> list[str | int]:
    """Describe where the journal lives: the station's name, then marks that no copy keeps."""
    anchor = journal.store.folder / "anchor"
    if not anchor.exists():
        with replacing(anchor) as scratch:
            scratch.touch()
    board = ""
    with suppress(OSError):
        board = _BOARD_SERIAL.read_bytes().hex()
    return [journal.origin["site"], journal.origin["station"], board, anchor.stat().st_ctime_ns]
