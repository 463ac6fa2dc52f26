"""A real hub, broker and station."""

import shutil

import pytest

from tests.support.hub import Hub
from tests.support.mosquitto import Subscriber
from tests.support.tools import wait_until


@pytest.fixture
def exported(command):
    return lambda folder: command("export", folder, "--spectra").stdout


def scan(station, *samples):
    return [station.scan(sample=sample) for sample in samples]


def test_a_new_hub_fills_itself_with_results_and_corrections(
    mosquitto, new_station, new_hub, exported
):
    station = new_station(mosquitto.url).start()
    scan(station, "00417", "=1+1", "wrong")
    station.ask("correct", seq=3, sample="right", by="lab", why="misread")
    station.wait_for(lambda health: health["backlog"] == 0)
    hub = new_hub(mosquitto.url, "--no-pages").start()
    station.wait_for(lambda health: health["receipts"] == {"hub": 3})
    wait_until(lambda: hub.query("SELECT 1 FROM results WHERE former IS NOT NULL"))
    assert [row["sample"] for row in hub.export()] == ["00417", "'=1+1", "right"]
    assert exported(hub.data) == exported(station.data)


def test_a_live_backup_restores_and_catches_up(
    mosquitto, new_station, new_hub, tmp_path, command, exported
):
    hub = new_hub(mosquitto.url, "--no-pages").start()
    station = new_station(mosquitto.url, scan={"trigger": "interval", "every_s": 0.02}).start()
    backup = tmp_path / "backup"
    for count in (10, 20):
        hub.wait_for(count)
        assert "results to" in command("backup", hub.data, "-o", backup).stderr
    assert sorted(file.name for file in backup.iterdir()) == ["earlier", "hub.db"]
    saved = command("export", backup).stdout
    assert saved.count("\n") > 20
    hub.wait_for(saved.count("\n") + 10)
    hub.kill()
    shutil.rmtree(hub.data)

    station.stop().configure(scan={"trigger": "command"}).start()
    assert command("export", station.data).stdout.startswith(saved)
    with Hub(backup, mosquitto.url, "--no-pages").start() as restored:
        restored.wait_for(station.health()["seq"])
        assert exported(backup) == exported(station.data)
        assert "would be lost" in command.refused("backup", backup, "-o", backup)
    assert "holds no hub.db" in command.refused("backup", station.data, "-o", tmp_path / "other")


def test_a_restored_card_reuses_numbers_and_both_histories_are_kept(
    mosquitto, new_station, new_hub, tmp_path
):
    hub = new_hub(mosquitto.url, "--no-pages").start()
    station = new_station(mosquitto.url).start()
    scan(station, "shared")
    station.wait_for(lambda health: health["receipts"] == {"hub": 1})
    station.stop()
    image = (station.data / "journal.db").read_bytes()
    scan(station.start(), "lost-with-card-1", "lost-with-card-2")
    hub.wait_for(3)
    station.stop()
    hub.stop()

    (station.data / "journal.db").write_bytes(image)
    mosquitto.restart()
    scan(station.start(), "new-1", "new-2", "new-3")
    station.wait_for(lambda health: health["backlog"] == 0)
    hub.start().wait_for(6)
    station.wait_for(
        lambda health: health["receipts"] == {"hub": health["seq"]} and len(health["journals"]) > 1
    )
    samples = sorted(row["sample"] for row in hub.export())
    assert samples == ["lost-with-card-1", "lost-with-card-2", "new-1", "new-2", "new-3", "shared"]


def test_spectra_that_the_broker_refuses_follow_once_it_takes_them(
    start_mosquitto, new_station, new_hub, exported
):
    broker = start_mosquitto("message_size_limit 2000")
    hub = new_hub(broker.url, "--no-pages").start()
    station = new_station(broker.url).start()
    scan(station, "a", "b")
    wait_until(lambda: hub.count() == 2)
    with Subscriber(broker.url) as subscriber:
        assert subscriber.wait_for("receipt/hub")[-1]["seq"] == 0
    broker.configure("")
    broker.restart()
    station.wait_for(lambda health: health["receipts"] == {"hub": 2})
    assert exported(hub.data) == exported(station.data)


def test_a_renamed_stations_history_arrives_once(mosquitto, new_station, new_hub):
    hub = new_hub(mosquitto.url, "--no-pages").start()
    station = new_station(mosquitto.url).start()
    scan(station, "a", "b")
    hub.wait_for(2)
    hub.stop()
    scan(station, "c")
    station.stop().configure(station="pit-2").start()
    hub.start()
    scan(station, "d")
    hub.wait_for(4)
    station.wait_for(lambda health: health["receipts"] == {"hub": 1} and not health["backlog"])
    stored = sorted((row["sample"], row["station"]) for row in hub.export())
    assert stored == [("a", "intake-1"), ("b", "intake-1"), ("c", "pit-2"), ("d", "pit-2")]


def test_a_second_hub_under_the_default_name_is_noticed(mosquitto, new_station, new_hub):
    first = new_hub(mosquitto.url, "--no-pages").start()
    station = new_station(mosquitto.url).start()
    scan(station, "a")
    station.wait_for(lambda health: health["receipts"] == {"hub": 1})
    first.stop()
    second = new_hub(mosquitto.url, "--no-pages", name="second").start()
    scan(station, "b")
    second.wait_for(2)
    wait_until(lambda: "second_consumer" in station.alarms())
    assert station.health()["receipts"]["hub"] == 1
    second.stop().arguments.append("--take-over")
    second.start()
    station.wait_for(lambda health: health["receipts"].get("hub") == 2)
