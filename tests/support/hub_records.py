"""Puts scripted stations' messages into a store, through the hub's own intake."""

from datetime import UTC, datetime, timedelta

from nirmill_agent.hub.ingest.intake import Intake
from nirmill_agent.mqtt import Message
from nirmill_agent.protocol.wire import Topic, encode, timestamp
from tests.support.hub import ORIGIN, health, measurement, result, spectrum
from tests.support.journal import lot_draft

START = datetime(2025, 1, 1, tzinfo=UTC)
_KINDS = {
    "wavelengths_nm": "spectrum",
    "journals": "health",
    "scans": "lot",
    "code": "event",
    "seq": "result",
    "status": "status",
}


def on_its_topic(body):
    kind = next(kind for field, kind in _KINDS.items() if field in body)
    return Message(str(Topic(body["site"], body["station"], kind)), encode(body))


def deliver(store, *bodies, intake=None):
    """Store results, spectra, events, lots and health in one transaction; return the answers."""
    return (intake or Intake(store, "hub")).take(map(on_its_topic, bodies))


def lot(number=1, scans=(1,), sample="T1", **changes):
    place = ORIGIN | {"journal": "5f0c9a1e", "number": number, "replayed": False}
    time = {"time": result(number)["time"], "opened": result(1)["time"]}
    return lot_draft(list(scans), sample) | place | time | changes


def event(number=1, kind="alarm", code="lamp", **changes):
    place = ORIGIN | {"journal": "5f0c9a1e", "number": number, "replayed": False}
    said = {"kind": kind, "code": code, "message": f"{code} needs attention", "data": {}}
    return place | {"time": result(number)["time"]} | said | changes


def place_of(message):
    return {name: message[name] for name in ("journal", "seq", "time")}


def correction(number, of, sample, revision=1):
    change = {"revision": revision, "old_sample": of["sample"], "sample": sample}
    change |= place_of(of) | {"by": "lab", "why": "misread"}
    origin = {name: of[name] for name in ORIGIN}
    return event(number, "correction", "sample_id", correction=change, **origin)


def fill(store, results, stations=10, every_s=30.0, start=START):
    """A result ``every_s``, in turn from stations ``line-N`` at ten sites, and a lot for every 30.

    Even stations have wheat and odd ones rye. One result in 50 has the id "control", and the rest
    T0000000 onwards. One in 20 fails, and one in 1,000 is an outlier.
    """
    intake, waiting = Intake(store, "hub"), []
    origins = [{"site": f"mill-{n % 10}", "station": f"line-{n}"} for n in range(stations)]
    for index in range(results):
        seq, line = index // stations + 1, index % stations
        place = origins[line] | {"time": timestamp(start + timedelta(0, every_s * index))}
        outcome = "pass" if (seq + line) % 20 else "fail"
        value = 12 + index * 7919 % 1000 / 1000
        found = {
            "values": {
                name: measurement(value, outcome) for name in ("protein", "moisture", "ash")
            },
            "status": "ok" if (seq + line) % 1000 else "outlier",
            "product": ("wheat", "rye")[line % 2],
            "sample": "control" if index % 50 == 49 else f"T{index:07}",
        }
        waiting += [result(seq, **place, **found), spectrum(seq, **place)]
        if seq % 30 == 0:
            summed = found | {"id": f"lot-{seq}", "opened": place["time"], "decision": outcome}
            waiting.append(lot(seq // 30, range(seq - 2, seq + 1), **place, **summed))
        if len(waiting) >= 40_000:
            deliver(store, *waiting, intake=intake)
            waiting = []
    counts = [len(range(line, results, stations)) for line in range(stations)]
    reports = [health(count, **origin) for count, origin in zip(counts, origins, strict=True)]
    deliver(store, *waiting, *reports, intake=intake)
