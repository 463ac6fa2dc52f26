"""Starts a new journal id whenever the old one might number two different results alike.

That is so after damage or loss, and on a card that was cloned or restored from a backup. A copy of
the files, or a card in another computer, shows at start-up. An image put back into the same
computer shows only when a consumer's receipt contradicts the journal.
"""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from nirmill_agent.files import replacing
from nirmill_agent.protocol.results import Lot
from nirmill_agent.protocol.wire import Place
from nirmill_agent.records.rows import Row
from nirmill_agent.records.sealed import seal_spectrum
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.journal.tables import Tables
from nirmill_drivers.problems import Problem

_BOARD_SERIAL = Path("/sys/firmware/devicetree/base/serial-number")
_RESTORED = (
    "a consumer holds other results under the same numbers: this card was restored or cloned"
)


def begin_run(journal: Journal) -> None:
    """Make sure that there is a journal id which this station may go on with."""
    store, mark = journal.store, journal.store.mark
    journal.reload()
    home, former_home = _home(journal), store.recall("home")
    state: dict[str, Any] = {"home": home, "run_starts": [0], "salvaged": None}
    why = salvaged = store.recall("salvaged")
    if former_home and former_home[:2] != home[:2] and former_home[2:] == home[2:]:
        why = why or f"the station was renamed from {'/'.join(former_home[:2])}"
        state["inherited"] = _inheritance(journal, former_home[:2])
    elif journal.volumes and former_home != home:
        why = why or "the data folder was copied or restored"
    elif mark.taken_file.exists() and not mark.position.journal:
        why = why or "the note of the newest numbers is lost, so a loss would not show"
    if why or not journal.volumes:
        with store.transaction(**state) as tables:
            if salvaged:
                _restore_from_mark(journal, tables)
            _open_volume(journal, tables, why)
        journal.reload()
    mark.reached(journal.current.id, journal.current.newest)
    mark.sync()
    if not mark.taken_file.exists():
        with store.reading() as tables:
            mark.took(key for (key,) in tables.execute("SELECT key FROM taken"))
    store.remember("run_starts", sorted({*store.recall("run_starts", []), journal.current.seq}))


def confirm(journal: Journal, seq: int) -> None:
    """Note that a consumer holds the same result at ``seq``, so no history parted before it."""
    starts: list[int] = journal.store.recall("run_starts", [])
    journal.store.remember("run_starts", [start for start in starts if start >= seq])


def fork(journal: Journal, contradicted_seq: int) -> None:
    """Move the results in doubt to a new id, where receipts can vouch for them."""
    old = journal.current
    # Two histories can only part where a run began.
    shared_seq = min([*journal.store.recall("run_starts", []), contradicted_seq - 1, old.seq])
    with journal.store.transaction(run_starts=[0]) as tables:
        lots = [
            each.open().message for each in tables.where("lots", "journal = ? AND holds", old.id)
        ]
        # A lot's scans must all lie in one journal.
        for scans in sorted(filter(None, (_scans_in(lot, old.id) for lot in lots)), key=max)[::-1]:
            if max(scans) > shared_seq:
                shared_seq = min(shared_seq, min(scans) - 1)
        new = _open_volume(journal, tables, _RESTORED)

        def relocate(places: Iterable[Any]) -> None:
            for place in filter(None, places):
                if place["journal"] == old.id and place["seq"] > shared_seq:
                    place.update(journal=new, seq=place["seq"] - shared_seq)

        while row := journal.result_from(old, shared_seq + 1):
            result, spectrum = row.message, seal_spectrum(journal.spectrum_of(row))
            tables.execute("DELETE FROM results WHERE id = ?", (row.id,))
            result["was"] = Place(journal=old.id, seq=result["seq"], time=result["time"])
            relocate([result, result.get("corrects")])
            tables.add("results", Row(0, result), spectrum)
        # The numbers of events and lots were reused too, so those that matter are repeated.
        corrections = tables.where("events", "kind = 'correction' AND journal = ?", old.id)
        for number, event in enumerate([each.open().message for each in corrections], 2):
            relocate([event["correction"]])
            tables.add("events", Row(0, event | {"journal": new, "number": number}))
        numbers = count(1)
        for lot in lots:
            if "revised" in lot or max(_scans_in(lot, old.id), default=0) > shared_seq:
                place = {"journal": new, "number": next(numbers)}
                tables.add("lots", Row(0, _moved(lot, old.id, shared_seq) | place))
        tables.execute("UPDATE journals SET seq = ? WHERE journal = ?", (shared_seq, old.id))
    journal.reload()
    journal.store.mark.reached(new, journal.current.newest)


def _open_volume(journal: Journal, tables: Tables, why: str | None) -> str:
    """List a new journal id, with an event that says why. `Journal.reload` makes it current."""
    tables.insert("journals", **journal.origin, journal=(name := secrets.token_hex(4)))
    if why:
        message = f"{why}; results continue in journal {name}"
        event = journal.draft_event("notice", "new_journal", message)
        tables.add("events", Row(0, event | {"journal": name, "number": 1}))
    return name


def _restore_from_mark(journal: Journal, tables: Tables) -> None:
    """Give a salvaged journal back its newest number, and the keys of the files that were read.

    A file is read again only if its result is lost and never left the station.
    """
    seen = journal.store.mark.position
    query = "UPDATE journals SET seq = max(seq, ?) WHERE journal = ?"
    tables.execute(query, (seen.newest.get("results", 0), seen.journal))
    held = "SELECT 1 FROM results WHERE journal = ? AND number = ?"
    for key, name, seq in journal.store.mark.taken():
        if seq <= seen.sent.get(name, 0) or tables.value(held, name, seq):
            tables.insert("taken", "IGNORE", key=key)


def _inheritance(journal: Journal, former_name: list[str]) -> dict[str, int]:
    """Return the journals that go out under the new name, and how far each was receipted."""
    inherited: dict[str, int] = journal.store.recall("inherited", {})
    receipts = journal.store.recall("receipts", {}).values()
    return {
        volume.id: min((seqs.get(volume.id, 0) for seqs in receipts), default=0)
        for volume in journal.volumes.values()
        if volume.id in inherited or list(volume.origin.values()) == former_name
    }


def _scans_in(lot: Lot, name: str) -> list[int]:
    is_there = lot.get("scans_journal", lot["journal"]) == name
    return [*lot["scans"], *lot["flagged"]] if is_there else []


def _moved(lot: Lot, old: str, shared_seq: int) -> Any:
    """Return a lot's next revision, with the numbers that its scans have in the new journal."""
    why = Problem("renumbered", "renumbered after the card was restored")
    moved: Lot = {**lot, "revision": lot["revision"] + 1, "revised": why, "history": True}
    moved["revised_problem"] = why.stated
    if max(_scans_in(lot, old), default=0) <= shared_seq:
        return {"scans_journal": old, **moved}
    moved.pop("scans_journal", None)
    moved.pop("sums", None)
    moved["scans"] = [seq - shared_seq for seq in lot["scans"]]
    moved["flagged"] = [seq - shared_seq for seq in lot["flagged"]]
    if totals := lot.get("stream"):
        moved["stream"] = {**totals, "first_seq": max(1, totals["first_seq"] - shared_seq)}
    return moved


def _home(journal: Journal) -> list[str | int]:
    """Describe where the journal lives: the station's name, then marks that no copy keeps."""
    anchor, board = journal.store.folder / "anchor", ""
    if not anchor.exists():
        with replacing(anchor) as scratch:
            scratch.touch()
    with suppress(OSError):
        board = _BOARD_SERIAL.read_bytes().hex()
    return [journal.origin["site"], journal.origin["station"], board, anchor.stat().st_ctime_ns]
