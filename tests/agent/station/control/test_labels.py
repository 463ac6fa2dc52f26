"""Ids, tags, codes and corrections, as operators and weighbridges enter them."""

import os

import pytest

from nirmill_agent.protocol.commands import new_command
from nirmill_drivers.errors import NirmillError
from tests.support.station import TOPIC, open_journal, toy_model
from tests.support.tools import wait_until

PRODUCTS = {
    "wheat": {"models": ["protein.onnx"], "limits": {"protein": {"min": 11.5}}},
    "durum": {"models": ["protein.onnx"], "limits": {"protein": {"min": 13}}},
}


def events(station, code):
    return [event for event in station.messages("events") if event["code"] == code]


def test_an_id_and_its_tags_survive_a_kill_and_reach_one_result(new_station, command):
    station = new_station().start()
    tags = ("--tag", "supplier=Müller & Söhne", "--tag", "note=a=b", "--tag", "empty=")
    command("label", station.file, "--sample", " T\u00a07\u3000 b ", *tags)
    command("label", station.file, "--tag", "tonnes=27.5")
    assert "NAME=VALUE" in command.refused("label", station.file, "--tag", "supplier")
    wanted = {"supplier": "Müller & Söhne", "note": "a=b", "tonnes": "27.5"}
    health = station.kill().start().health()
    assert (health["sample"], health["tags"]) == ("T 7 b", wanted)
    assert 0 < health["sample_expires_s"] < 120
    first = station.scan()
    assert (first["sample"], first["tags"]) == ("T 7 b", wanted)
    second = station.kill().start().scan()
    assert (second["sample"], "tags" in second) == ("00001", False)
    assert "enter its id" in command.refused("label", station.file, "--tag", "tonnes=1")


def test_an_id_that_expires_or_outlives_a_reboot_is_reported(new_station):
    station = new_station(scan={"trigger": "command", "id_expires_s": 0.1}).start()
    station.ask("label", sample="stale")
    assert station.wait_for(lambda health: "lost_id" in health)["lost_id"]["sample"] == "stale"
    station.stop().configure(scan={"trigger": "command"}).start().ask("label", sample="T8")
    assert "lost_id" not in station.health()
    station.stop()
    with open_journal(station.data) as journal:
        pit = journal.store.recall("pit")
        touched = pit["touched"] | {"boot": "an earlier one", "synced": False}
        journal.store.save(pit=pit | {"touched": touched})
    assert "lost in a restart" in station.start().health()["lost_id"]["message"]
    assert station.scan()["sample"] == "00001"
    reported = events(station, "id_expired") + events(station, "id_lost")
    assert [event["data"]["sample"] for event in reported] == ["stale", "T8"]


def test_a_weighbridge_may_repeat_a_label_even_after_the_scan(new_station, mosquitto, subscriber):
    station = new_station(mosquitto.url, remote_commands=True, products=PRODUCTS).start()
    [health, *_] = subscriber.wait_for("health")
    truck = {"sample": "T1", "product": "wheat", "once": True}
    command = new_command(health, **truck)

    def send(command, count):
        subscriber.publish(f"{TOPIC}/cmd/label", command)
        reply = subscriber.wait_for(f"reply/{command['id']}", count)[-1]
        return reply["ok"], reply["data"]["repeat"]

    assert send(command, 1) == send(new_command(health, **truck), 1) == (True, False)
    assert station.scan()["sample"] == "T1"
    station.ask("label", sample="T2", product="durum")
    assert send(command, 2) == send(new_command(health, **truck), 1) == (True, True)
    result = station.scan()
    assert (result["sample"], result["product"]) == ("T2", "durum")


def test_a_code_means_the_same_by_every_way(new_station):
    reader, port = os.openpty()
    station = new_station(products=PRODUCTS, barcode={"port": os.ttyname(port)}).start()
    assert "--" not in wait_until(lambda: station.alarms().get("product"))
    assert station.ask("label", sample="PRODUCT: Durum")["data"]["sample"] is None
    assert station.scan()["product"] == "durum"
    result = station.scan(sample="product:wheat")
    assert (result["product"], result["sample"]) == ("wheat", "00002")
    assert station.scan(sample="CHECK-CELL")["kind"] == "check"
    os.write(reader, "T\u30009\r".encode())
    station.wait_for(lambda health: health["sample"] == "T 9")
    with pytest.raises(NirmillError, match="no product 'rye'"):
        station.ask("label", sample="product:rye")
    os.close(reader)
    os.close(port)


def test_a_wrong_product_is_mended_by_a_new_result_which_holds(new_station, command):
    durum = PRODUCTS["durum"] | {"models": ["durum.onnx"], "harvest": 2019}
    station = new_station(products=PRODUCTS | {"durum": durum})
    (station.folder / "durum.onnx").write_bytes(toy_model(bias=0.5))
    first = station.start().scan(product="wheat", sample="T1", tags={"ticket": "4"})
    mend = ("correct", station.file, "--why", "wrong button", "--by", "Intake", "--seq")
    assert "already" in command.refused(*mend, 1, "--product", "wheat")
    assert "no product 'rye'" in command.refused(*mend, 1, "--product", "rye", "--sample", "T3")
    command(*mend, 1, "--sample", "T2")
    assert "result 2 holds in its place: fail" in command(*mend, 1, "--product", "durum").stdout
    assert "correct that one" in command.refused(*mend, 1, "--product", "durum")

    kept, new = station.messages()
    assert (kept, first["decision"]) == (first, "pass")
    assert (new["sample"], new["tags"], new["harvest"]) == ("T2", {"ticket": "4"}, "2019")
    assert new["values"]["protein"]["value"] == pytest.approx(12.5)
    assert (new["corrects"]["seq"], new["corrects"]["by"], new["history"]) == (1, "Intake", True)
    rows = [(row["product"], row["decision"], row["holds"]) for row in station.export()]
    assert rows == [("wheat", "pass", "false"), ("durum", "fail", "true")]
    assert command("trace", station.data, "T2").stdout.count("agrees") == 2
    assert station.health()["product"] == "wheat"


def test_a_correction_cannot_make_a_pass_of_a_bad_scan(new_station):
    station = new_station(products=PRODUCTS).on_bench().start().take_references()
    for bench, decision in [({"temperature_c": 45}, "outlier"), ({"saturated": True}, "invalid")]:
        first = station.on_bench(window=14, **bench).scan(product="durum")
        reply = station.ask("correct", seq=first["seq"], product="wheat", by="Intake", why="test")
        new = reply["data"]["result"]
        assert (new["decision"], new["reasons"]) == (decision, first["reasons"])
