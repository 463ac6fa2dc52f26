"""A real hub and broker, with a scripted station."""

import json
import resource
import sqlite3
import subprocess
from contextlib import closing

import psutil
import pytest

from nirmill_agent.hub.ingest.intake import Intake
from nirmill_agent.hub.store.processes import hub_state
from nirmill_agent.hub.store.records.reading import load_many
from nirmill_agent.mqtt import Message
from tests.support.cli import NIRMILL, refused
from tests.support.hub import ORIGIN, TOPIC, health, measurement, result, spectrum
from tests.support.hub_records import deliver, lot
from tests.support.journal import flip
from tests.support.mosquitto import Subscriber
from tests.support.tools import free_port, is_listening, wait_until


@pytest.fixture
def hub(new_hub, mosquitto):
    return new_hub(mosquitto.url, "--no-pages").start()


@pytest.fixture
def any_hub(new_hub, mosquitto, database_options):
    """A hub on each kind of database."""
    return new_hub(mosquitto.url, "--no-pages", *database_options).start()


@pytest.fixture
def hub_with_pages(new_hub, mosquitto):
    return new_hub(mosquitto.url).start()


def send(subscriber, *seqs, **changes):
    for seq in seqs:
        subscriber.publish(f"{TOPIC}/result", result(seq, **changes))
        subscriber.publish(f"{TOPIC}/spectrum", spectrum(seq, **changes))


def receipted(subscriber, seq):
    return subscriber.wait_for("receipt/hub", 1, lambda receipt: receipt["seq"] == seq)[-1]


def asked(subscriber, stream="results"):
    commands = subscriber.wait_for("cmd/replay", 1, lambda c: c["stream"] == stream)
    return [(command["from_seq"], command["to_seq"]) for command in commands]


def test_each_result_is_stored_once_and_the_receipt_is_retained(any_hub, subscriber, mosquitto):
    hub = any_hub
    send(subscriber, 1, 2, 2, 1)
    send(subscriber, 1, 3, replayed=True)
    receipt = receipted(subscriber, 3)
    assert (receipt["journal"], receipt["time"]) == ("5f0c9a1e", result(3)["time"])
    assert [row["sample"] for row in hub.export()] == ["00001", "00002", "00003"]
    assert hub.count("spectra") == 3
    with Subscriber(mosquitto.url) as late:
        receipted(late, 3)


def test_a_second_hub_signs_its_receipts_with_its_own_name(new_hub, mosquitto, subscriber):
    new_hub(mosquitto.url, "--name", "head-office", "--no-pages").start()
    send(subscriber, 1)
    subscriber.wait_for("receipt/head-office", where=lambda receipt: receipt["seq"] == 1)
    assert subscriber.messages("receipt/hub") == []


def test_gaps_a_missing_spectrum_and_the_tail_are_asked_for(hub, subscriber):
    send(subscriber, 1, 4, 6)
    subscriber.publish(f"{TOPIC}/result", result(5))
    report = health(seq=8, events=2)
    report["journals"][0]["lots"] = 3
    subscriber.publish(f"{TOPIC}/health", report)
    wait_until(lambda: {(2, 3), (5, 5), (7, 8)} <= set(asked(subscriber)), "the three requests")
    assert asked(subscriber, stream="events")[0] == (1, 2)
    assert asked(subscriber, stream="lots")[0] == (1, 3)
    assert max(receipt["seq"] for receipt in subscriber.payloads("receipt/hub")) == 1
    send(subscriber, 2, 3, 7, 8)
    receipted(subscriber, 4)
    send(subscriber, 5)
    receipted(subscriber, 8)


def test_what_the_station_no_longer_holds_is_a_known_gap(hub, subscriber):
    subscriber.publish(f"{TOPIC}/health", health(seq=14, oldest_seq=11))
    assert asked(subscriber)[0] == (11, 14)
    send(subscriber, 11, 14)
    data = {"journal": "5f0c9a1e", "stream": "results", "missing": [[12, 13], [15, 99]]}
    subscriber.publish(f"{TOPIC}/reply/a", {"id": "a", "ok": True, "message": "", "data": data})
    receipted(subscriber, 14)
    [(gone,)] = hub.query("SELECT gone FROM ledgers WHERE stream = 'results'")
    assert json.loads(gone) == [[1, 10], [12, 13]]


def test_a_reused_number_keeps_both_results_and_tells_the_station(any_hub, subscriber):
    hub = any_hub
    send(subscriber, 1, 2)
    receipted(subscriber, 2)
    send(subscriber, 1, time="2027-02-01T00:00:00.000Z")
    subscriber.wait_for("receipt/hub", where=lambda r: r.get("time") == result(1)["time"])
    hub.wait_for(3)


def test_malformed_messages_are_counted_and_skipped(any_hub, subscriber):
    hub = any_hub
    faults = [
        ("result", b"\xff\xfe"),
        ("result", "[" * 100_000),
        ("result", "[1]"),
        ("result", ""),
        ("result", {**result(), "seq": 0}),
        ("result", {**result(), "seq": 2**70}),
        ("result", result(station="intake-2")),
        ("result", result(time="2027-13-45T09:30:00Z")),
        ("result", json.dumps(result(values={"protein": measurement(float("nan"))}))),
        ("result", json.dumps(result(sample="\ud800"))),
        ("spectrum", spectrum(absorbance=[0.1])),
        ("health", health(time="0000-01-01T00:00:00Z")),
        ("health", health(seq=5, time="9999-12-31T23:59:59Z")),
        ("status", {**ORIGIN, "status": "asleep"}),
        ("reply/a", {"id": "a", "ok": True, "message": "", "data": {"missing": 3}}),
    ]
    for kind, payload in faults:
        subscriber.publish(f"{TOPIC}/{kind}", payload)
    subscriber.publish("nirmill/v1/north mill/intake-1/result", result())
    send(subscriber, 1)
    receipted(subscriber, 1)
    assert hub.query("SELECT malformed FROM hub") == [(len(faults) + 1,)]
    assert hub.count() == 1


@pytest.mark.parametrize(
    ("odd", "is_kept"),
    [
        (lot(binned="2027-13-45T09:30:00Z"), False),
        (result(2, former_ids=5), False),
        (result(2, values={"protein": measurement(2**70)}), True),
        (result(2, binned=[1]), True),
        (lot(bin=2**70), True),
    ],
)
def test_a_message_that_fits_no_column_does_not_stop_its_batch(store, odd, is_kept):
    deliver(store, odd, result(1))
    with store.reading() as view:
        stored = [
            it.message for name in ("lots", "results") for it in load_many(view, name, [1, 2])
        ]
        assert stored == [odd] * is_kept + [result(1)]
        assert hub_state(view).malformed == (not is_kept)


def test_receipts_and_commands_that_a_broker_sends_unasked_are_not_malformed(store):
    unasked = [Message(f"{TOPIC}/{kind}", b"{}") for kind in ("receipt/hub", "cmd/scan", "latest")]
    Intake(store, "hub").take([*unasked, Message(f"{TOPIC}/result", b"{}")])
    with store.reading() as view:
        assert hub_state(view).malformed == 1


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux to limit file sizes")
def test_nothing_is_receipted_until_the_disk_takes_it(hub, subscriber):
    send(subscriber, 1)
    receipted(subscriber, 1)
    usual = resource.prlimit(hub.process.pid, resource.RLIMIT_FSIZE)
    full = (hub.data / "hub.db-wal").stat().st_size
    resource.prlimit(hub.process.pid, resource.RLIMIT_FSIZE, (full, usual[1]))
    send(subscriber, 2)
    hub.wait_for_log("cannot store results")
    assert subscriber.payloads("receipt/hub")[-1]["seq"] == 1
    resource.prlimit(hub.process.pid, resource.RLIMIT_FSIZE, usual)
    receipted(subscriber, 2)
    assert hub.count() == 2


def test_receipts_are_repeated_to_a_broker_that_forgot_them(any_hub, subscriber, mosquitto):
    hub = any_hub
    send(subscriber, 1)
    subscriber.publish(f"{TOPIC}/health", health(seq=1))
    wait_until(lambda: hub.query("SELECT 1 FROM stations WHERE health IS NOT NULL"))
    hub.kill()
    mosquitto.restart()
    with Subscriber(mosquitto.url) as fresh:
        hub.start()
        receipted(fresh, 1)
    assert hub.query("SELECT online FROM stations") == [(0,)]


def test_clearing_its_retained_state_retires_a_station(hub, subscriber):
    send(subscriber, 1)
    subscriber.publish(f"{TOPIC}/health", health(seq=1), retain=True)
    wait_until(lambda: hub.query("SELECT 1 FROM stations WHERE health IS NOT NULL"))
    subscriber.publish(f"{TOPIC}/health", "", retain=True)
    wait_until(lambda: hub.count("stations") == 0)
    assert hub.count() == 1


def test_collecting_goes_on_without_the_pages_and_they_return(hub_with_pages, subscriber):
    hub = hub_with_pages
    [pages] = psutil.Process(hub.serving().process.pid).children()
    pages.suspend()
    try:
        send(subscriber, 1)
        receipted(subscriber, 1)
    finally:
        pages.kill()
    hub.wait_for_log("starting it again")
    wait_until(lambda: is_listening(hub.port))
    hub.kill()
    wait_until(lambda: not is_listening(hub.port), "the pages to end with the hub")


def test_a_folder_or_port_that_cannot_be_used_is_refused(hub_with_pages, mosquitto, tmp_path):
    hub = hub_with_pages

    def refusal(folder, port=None):
        options = ("--mqtt", mosquitto.url, "--data-dir", folder, "--port", port or free_port())
        return refused("hub", *options)

    assert "another hub is already running" in refusal(hub.data)
    assert "--port" in refusal(tmp_path / "second", hub.serving().port)
    hub.stop()
    with closing(sqlite3.connect(hub.data / "hub.db")) as database:
        database.execute("PRAGMA user_version = 99")
    assert "upgrade nirmill" in refusal(hub.data)
    (hub.data / "hub.db").write_bytes(b"not a database" * 100)
    assert "backup" in refusal(hub.data)


def test_a_flipped_bit_is_never_exported_and_is_fetched_again(hub, subscriber):
    send(subscriber, 1, 2, 3)
    receipted(subscriber, 3)
    flip(hub.stop().data / "hub.db", b'"sample":"00002"')
    exported = subprocess.run([*NIRMILL, "export", hub.data], capture_output=True, text=True)
    assert (exported.returncode, exported.stdout.count("\n")) == (1, 3)
    assert "result 2 of north-mill/intake-1" in exported.stderr
    hub.start().wait_for_log("fails its checksum")
    subscriber.publish(f"{TOPIC}/health", health(seq=3))
    assert asked(subscriber)[0] == (2, 2)
    send(subscriber, 2, replayed=True)
    wait_until(lambda: hub.count("damage") == 0)
    assert [row["sample"] for row in hub.export()] == ["00001", "00002", "00003"]


def test_a_station_is_greeted_though_its_status_was_never_seen(hub, subscriber):
    """Some brokers give no retained message to a wildcard, or keep none."""
    send(subscriber, 1)
    subscriber.publish(f"{TOPIC}/health", health(seq=1))
    wait_until(lambda: hub.query("SELECT 1 FROM stations WHERE health IS NOT NULL AND online = 1"))
    subscriber.publish(f"{TOPIC}/health", health(seq=1, clock="boot-2"))
    subscriber.wait_for("receipt/hub", 2, lambda receipt: receipt["seq"] == 1)
