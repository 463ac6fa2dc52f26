"""Gives a recorded result another sample id, by appending an event."""

from nirmill_agent.protocol.commands import CorrectCommand
from nirmill_agent.protocol.events import Correction
from nirmill_agent.records.tables import AT_KEY, key_of
from nirmill_agent.station.acquisition.labels import sample_id
from nirmill_agent.station.journal.journal import Journal
from nirmill_drivers.errors import InputError


def correct_sample(journal: Journal, command: CorrectCommand) -> str:
    name, seq = command.get("journal", journal.current.id), command["seq"]
    volume = journal.volumes.get(name)
    result = journal.result_from(volume, seq) if volume else None
    if result is None or result["seq"] != seq:
        raise InputError(f"the station holds no result {seq} in journal {name}; see nirmill export")
    sample, by, why = sample_id(command["sample"]), command["by"].strip(), command["why"].strip()
    if not by or not why:
        raise InputError("a correction must say who made it, and why")
    key = key_of(result, result)
    [(old,)] = journal.store.query(f"SELECT sample FROM results WHERE {AT_KEY}", key)
    [(last,)] = journal.store.query(f"SELECT max(revision) FROM corrections WHERE {AT_KEY}", key)
    message = f"result {seq} is now sample {sample}, not {old or 'unnamed'} ({by}: {why})"
    event = journal.draft_event("correction", "sample_id", message)
    event["correction"] = Correction(
        journal=name,
        seq=seq,
        time=result["time"],
        revision=(last or 0) + 1,
        old_sample=old,
        sample=sample,
        by=by,
        why=why,
    )
    journal.add_event(event)
    return message
