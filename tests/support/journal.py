"""Records for a journal that no station is running on."""

from nirmill.cli.stores import open_records
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.records.export import export_table, lots_table
from nirmill_agent.records.rows import Search, day_span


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
    row = journal.result_from(journal.current, seq)
    result, old, revision = row.message, row.sample, len(row.corrections)
    event = journal.draft_event("correction", "sample_id", f"{seq} is now {sample}")
    place = {name: result[name] for name in ("journal", "seq", "time")}
    change = {"revision": revision + 1, "old_sample": old, "sample": sample}
    journal.add_events([event | {"correction": {**place, **change, "by": "me", "why": "typo"}}])


def exported(folder, spectra=False, lots=False, since=None, until=None, **wanted):
    with open_records(str(folder)) as records:
        since, until = day_span(since, until)
        chosen = Search(since=since, until=until, match="exact", **wanted)
        header, rows, _ = (
            lots_table(records, chosen) if lots else export_table(records, chosen, spectra)
        )
        return [dict(zip(header, row, strict=True)) for row in rows]


def flip(path, text):
    """Flip one bit near the end of ``text``, wherever the file holds it."""
    content = path.read_bytes()
    assert text in content
    path.write_bytes(content.replace(text, text[:-2] + bytes([text[-2] ^ 1]) + text[-1:]))
