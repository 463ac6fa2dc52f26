"""A running station whose disk fills, whose journal breaks, or whose card is restored."""

import resource
import shutil

import psutil
import pytest

from nirmill_agent.protocol.commands import new_command
from nirmill_drivers.errors import NirmillError
from tests.support.station import TOPIC, fill_journal

FAST = {"every_s": 0}


def codes(health):
    return {alarm["code"] for alarm in health["alarms"]}


def is_stopped(health):
    return "disk_full" in codes(health)


def test_at_the_budget_only_what_every_consumer_receipted_is_pruned(
    new_station, mosquitto, subscriber
):
    storage = {"budget_mb": 0.5, "consumers": ["hub", "erp"]}
    station = new_station(mosquitto.url, scan=FAST, storage=storage).start()
    full = station.wait_for(is_stopped)
    journal, seq = full["journal"], full["seq"]
    alarms = subscriber.wait_for("event", 2, where=lambda event: event["kind"] == "alarm")
    assert [event["code"] for event in alarms] == ["disk_filling", "disk_full"]
    with pytest.raises(NirmillError, match="no room"):
        station.scan()

    for consumer, receipt in [
        ("erp", {"journal": "other", "seq": seq}),
        ("erp", {"journal": journal, "seq": seq + 1}),
        ("guest", {"journal": journal, "seq": seq}),
        ("hub", {"journal": journal, "seq": seq}),
    ]:
        subscriber.publish(f"{TOPIC}/receipt/{consumer}", receipt)
    health = station.wait_for(lambda health: "hub" in health["receipts"])
    assert (health["receipts"], health["journal"]) == ({"guest": seq, "hub": seq}, journal)
    assert len(station.export()) == seq

    subscriber.publish(f"{TOPIC}/receipt/erp", {"journal": journal, "seq": 40})
    health = station.wait_for(lambda health: health["seq"] > seq and is_stopped(health))
    assert [int(row["seq"]) for row in station.export()] == list(range(41, health["seq"] + 1))
    subscriber.publish(f"{TOPIC}/cmd/replay", new_command(health, from_seq=1, to_seq=45))
    assert subscriber.wait_for("reply")[0]["data"]["missing"] == [[1, 40]]
    replayed = subscriber.wait_for("result", 5, where=lambda result: result["replayed"])
    assert [result["seq"] for result in replayed] == [41, 42, 43, 44, 45]


def test_pruning_without_receipts_is_opted_into(new_station):
    station = new_station(scan=FAST, storage={"budget_mb": 0.5, "prune_unreceipted": True}).start()
    health = station.wait_for(lambda health: health["seq"] > 600)
    assert health["journals"][0]["oldest_seq"] > 300
    assert health["disk"]["used_bytes"] <= 520_000
    assert codes(health) == {"disk_filling"}


def test_a_disk_that_takes_no_writes_stops_scanning_and_loses_no_scan(
    new_station, mosquitto, subscriber
):
    station = new_station(mosquitto.url, scan={"every_s": 0.01}).start()
    process = psutil.Process(station.process.pid)
    process.rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    stopped = station.wait_for(lambda health: not health["scanning"])
    [event] = subscriber.wait_for("event", where=lambda event: event["code"] == "journal")
    assert event["number"] is None
    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    station.wait_for(lambda health: health["seq"] > stopped["seq"] + 3 and not health["alarms"])
    rows = station.stop().export()
    assert [row["sample"] for row in rows] == [f"{n % 3 + 1:05}" for n in range(len(rows))]


@pytest.mark.parametrize("count", [200, 8000], ids=["found-at-start", "found-while-running"])
def test_a_damaged_journal_is_set_aside_and_what_is_left_is_delivered(
    new_station, mosquitto, subscriber, count
):
    station = new_station(mosquitto.url)
    old = fill_journal(station, count)
    with (station.data / "journal.db").open("r+b") as file:
        file.seek(40 * 4096)
        file.write(b"\xa5" * 4 * 4096)
    health = station.start().wait_for(lambda health: health["journal"] != old)
    assert [holding["journal"] for holding in health["journals"]] == [old, health["journal"]]
    assert (station.scan()["seq"], len(list(station.data.glob("damaged-*/journal.db")))) == (1, 1)
    assert count - 30 < len(station.export()) - 1 < count
    subscriber.wait_for("result", where=lambda r: r["journal"] == old and r["seq"] > 80)
    subscriber.wait_for("event", where=lambda event: event["code"] == "new_journal")


def test_a_restored_image_is_noticed_by_a_receipt_and_its_results_get_a_new_id(
    new_station, mosquitto, subscriber
):
    station = new_station(mosquitto.url).start()

    def receipt(result):
        subscriber.publish(
            f"{TOPIC}/receipt/hub", {k: result[k] for k in ("journal", "seq", "time")}
        )

    receipt(shared := station.scan(sample="shared"))
    station.wait_for(lambda health: health["receipts"])
    image = {name: (station.stop().data / name).read_bytes() for name in ("journal.db", "position")}
    before = station.start().scan(sample="before")
    for name, content in image.items():
        (station.stop().data / name).write_bytes(content)
    after = station.start().scan(sample="after")
    assert (after["journal"], after["seq"]) == (before["journal"], before["seq"])
    receipt(before)
    [moved] = subscriber.wait_for("result", where=lambda result: "was" in result)
    assert (moved["sample"], moved["seq"], moved["was"]["seq"]) == ("after", 1, 2)
    assert moved["journal"] == station.scan()["journal"] != shared["journal"]
    assert [(row["sample"], row["seq"]) for row in station.export()][:2] == [
        ("shared", "1"),
        ("after", "1"),
    ]


def test_clones_start_their_own_journals_and_do_not_evict_each_other(
    new_station, mosquitto, subscriber
):
    original, clone = new_station(mosquitto.url).start(), new_station(mosquitto.url)
    first = original.scan()
    shutil.copytree(original.stop().data, clone.data)
    results = [station.start().scan() for station in (original, clone)]
    assert [(r["journal"] == first["journal"], r["seq"]) for r in results] == [
        (True, 2),
        (False, 1),
    ]
    subscriber.wait_for("result", 3)
    for station in (original, clone):
        station.wait_for(lambda health: codes(health) == {"twin"})
    clone.kill()
    original.wait_for(lambda health: not health["alarms"])
    assert original.log.read_text().count("connected to") == 2
