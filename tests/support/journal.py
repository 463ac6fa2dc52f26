"""Records for a journal that no station is running on."""

from nirmill.cli.records.source import open_records
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.records.export import export_table, lots_table
from nirmill_agent.records.source import Selection


def lot_draft(scans, sample="T1", revision=1, protein=12.0, **fields):
    value = {"value": protein, "low": protein - 0.25, "high": protein + 0.25, "unit": "%"}
    return {
        "time": timestamp(),
        "id": f"lot-{sample}",
        "revision": revision,
        "opened": timestamp(),
        "closed_by": "complete",
        "sample": sample,
        "product": "wheat",
        "tags": {},
        "checked": {},
        "simulated": False,
        "instrument": {"driver": "replay", "serial": "B1"},
        "status": "ok",
        "reasons": [],
        "values": {"protein": {**value, "status": "ok", "model": "9b1d22c4", "spread": 0.1}},
        "authenticity": {},
        "decision": "measured",
        "scans": scans,
        "flagged": [],
        "complete": True,
        "layered": False,
        "stream": None,
    } | fields


def correct(journal, seq, sample):
    result = journal.result_from(journal.current, seq)
    old, revision = journal.present_sample(result)
    event = journal.draft_event("correction", "sample_id", f"{seq} is now {sample}")
    place = {name: result[name] for name in ("journal", "seq", "time")}
    change = {"revision": revision + 1, "old_sample": old, "sample": sample}
    journal.add_event({**event, "correction": {**place, **change, "by": "me", "why": "typo"}})


def exported(folder, spectra=False, lots=False, **selection):
    with open_records(str(folder)) as records:
        chosen = Selection(**selection)
        header, rows = (
            lots_table(records, chosen) if lots else export_table(records, chosen, spectra)
        )
        return [dict(zip(header, row, strict=True)) for row in rows]


def flip(path, text):
    """Flip one bit near the end of ``text``, wherever the file holds it."""
    content = path.read_bytes()
    assert text in content
    path.write_bytes(content.replace(text, text[:-2] + bytes([text[-2] ^ 1]) + text[-1:]))
