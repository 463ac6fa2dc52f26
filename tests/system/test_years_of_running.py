"""Real stations through what years bring: lost files, renames, second hubs, a flickering alarm."""

import shutil

import pytest

from nirmill_agent.station import alarms as alarms_module
from nirmill_agent.station.alarms import Alarms
from tests.support.journal import correct, lot_draft
from tests.support.station import (
    TOPIC,
    add_results,
    fill_journal,
    nirmill_after,
    open_journal,
    write_recording,
)
from tests.support.tools import wait_until

WATCHING = {
    "instrument": {"driver": "folder", "path": "in", "settle_s": 0, "quantity": "absorbance"},
    "scan": {"every_s": 0.02},
}
# Reviews its alarms several times a second, and not every two.
BRISK = nirmill_after("from nirmill_agent.station import upkeep; upkeep._SAVE_S = 0.2")


def codes(health):
    return {alarm["code"] for alarm in health["alarms"]}


@pytest.mark.parametrize(
    ("damage", "least"),
    [
        (lambda log: log[: len(log) // 3] + b"\xff" + log[len(log) // 3 + 1 :], 1),
        (lambda log: log[: len(log) // 3], 0),
        (lambda log: bytes(len(log)), 0),
    ],
    ids=["flipped", "cut", "zeroed"],
)
def test_a_damaged_log_raises_an_alarm_and_no_number_is_used_twice(new_station, damage, least):
    station = new_station().start(BRISK)
    before = [station.scan() for _ in range(12)]
    log = station.kill().data / "journal.db-wal"
    log.write_bytes(damage(log.read_bytes()))
    station.start(BRISK).wait_for(lambda health: "journal_damaged" in codes(health))
    assert len(station.export()) >= least
    assert station.scan()["journal"] != before[0]["journal"]
    shutil.rmtree(*station.data.glob("damaged-*"))
    station.wait_for(lambda health: not health["alarms"])


@pytest.mark.parametrize("was_sent", [True, False], ids=["sent", "never-sent"])
def test_an_emptied_journal_reads_again_only_the_files_that_never_left(
    new_station, mosquitto, subscriber, was_sent
):
    station = new_station(mosquitto.url if was_sent else None, **WATCHING)
    (station.folder / "in").mkdir()
    write_recording(station.folder / "in/first.csv", [12, 11])
    station.start(BRISK).wait_for(lambda health: health["seq"] == 2)
    if was_sent:
        subscriber.wait_for("result", 2)
    (station.stop().data / "journal.db").write_bytes(b"")
    write_recording(station.folder / "in/second.csv", [13])
    station.start(BRISK).wait_for(lambda health: "journal_damaged" in codes(health))
    wanted = [13] if was_sent else [11, 12, 13]
    station.wait_for(lambda health: health["seq"] >= len(wanted))
    assert sorted(round(float(row["protein_nir"])) for row in station.export()) == wanted


def test_a_renamed_station_delivers_its_history_and_a_renamed_copy_says_it_cannot(
    new_station, new_hub, mosquitto
):
    station, copy = new_station(mosquitto.url), new_station(station="copy")
    fill_journal(station, 30)
    station.start(BRISK).wait_for(lambda health: not health["backlog"])
    shutil.copytree(station.stop().data, copy.data)
    station.configure(station="intake-9").start(BRISK).scan()
    hub = new_hub(mosquitto.url).start()
    hub.wait_for(31)
    assert {row["station"] for row in hub.export()} == {"intake-9"}
    copy.start(BRISK).wait_for(lambda health: "former_name" in codes(health))
    assert station.alarms() == {}


def test_a_second_store_under_a_consumers_name_allows_no_pruning(
    new_station, mosquitto, subscriber
):
    station = new_station(mosquitto.url, scan={"every_s": 0}, storage={"budget_mb": 0.3}).start(
        BRISK
    )
    full = station.wait_for(lambda health: "disk_full" in codes(health))
    receipt = {"journal": full["journal"], "seq": full["seq"]}
    subscriber.publish(f"{TOPIC}/receipt/hub", receipt | {"seq": 0, "store": "first"})
    subscriber.publish(f"{TOPIC}/receipt/hub", receipt | {"store": "second"})
    health = station.wait_for(lambda health: "second_consumer" in codes(health))
    assert (health["journals"][0]["oldest_seq"], health["receipts"]["hub"]) == (1, 0)
    subscriber.publish(f"{TOPIC}/receipt/hub", receipt | {"store": "second", "replaces": True})
    station.wait_for(lambda health: health["seq"] > full["seq"])
    station.wait_for(lambda health: "second_consumer" not in codes(health))


def test_events_and_lots_that_fill_the_budget_are_pruned_once_receipted(
    new_station, mosquitto, subscriber
):
    station = new_station(mosquitto.url, scan={"every_s": 0.05}, storage={"budget_mb": 0.3})
    with open_journal(station.data) as journal:
        add_results(journal, 1)
        correct(journal, 1, "T1")
        for number in range(500):
            journal.add_events([journal.draft_event("alarm", "light", "there is too little light")])
            journal.add_events([], [lot_draft([1], f"T{number}")])
    [holding] = station.start(BRISK).wait_for(lambda health: "disk_full" in codes(health))[
        "journals"
    ]
    receipt = {name: holding[name] for name in ("journal", "events")}
    subscriber.publish(f"{TOPIC}/receipt/hub", receipt | {"seq": 0, "lots": 450})
    station.wait_for(lambda health: health["seq"] > 3)
    assert station.export()[0]["sample"] == "T1"
    assert 50 <= len(station.export("--lots")) < 500


def test_gaps_on_a_belt_make_a_few_events(new_station):
    station = (
        new_station(scan={"every_s": 0}).on_bench(window="white").start(BRISK).take_references()
    )
    station.on_bench(window=[12, "empty"])
    first = station.health()["seq"]
    health = station.wait_for(lambda health: health["seq"] > first + 300)
    assert {row["status"] for row in station.export()[-4:]} == {"ok", "invalid"}
    assert health["journals"][0]["events"] < 25


def test_an_alarm_that_comes_and_goes_is_cleared_once_it_stays_away(tmp_path, monkeypatch):
    events = []
    with open_journal(tmp_path) as journal:
        journal.subscribe(lambda record: events.append(record.messages["event"]))
        alarms = Alarms(journal)
        for _ in range(1000):
            alarms.set("light", "too little light")
            assert "light" in alarms.standing
            alarms.set("light", None)
            alarms.settle()
        assert [event["kind"] for event in events] == ["alarm", "cleared"] * 3 + ["alarm"]
        monkeypatch.setattr(alarms_module, "_QUIET_S", 0)
        alarms.settle()
    assert (events[-1]["kind"], events[-1]["data"]) == ("cleared", {"times": 997})


def test_doctor_and_status_say_from_the_start_that_nobody_sends_receipts(
    new_station, mosquitto, subscriber, command
):
    station = new_station(mosquitto.url, scan={"every_s": 60}, storage={"budget_mb": 100})
    said = [command("doctor", station.file).stdout]
    station.start(BRISK)
    said += [command(name, station.file).stdout for name in ("status", "doctor")]
    for text in said:
        for words in ("nobody sends receipts as hub", "or 20 days", "prune_unreceipted"):
            assert words in text
    subscriber.publish(f"{TOPIC}/receipt/hub", {"journal": station.health()["journal"], "seq": 0})
    wait_until(lambda: station.health()["disk"]["silent_consumers"] == [])
    assert "nobody" not in command("status", station.file).stdout
