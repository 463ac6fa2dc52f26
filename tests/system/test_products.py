"""Products as signed versions: from a terminal and from the pages, to real stations."""

import getpass
import json
import re
import subprocess

import pytest
import tomlkit

from nirmill_agent.model.archive import sha256
from nirmill_agent.model.runtime import model_id
from nirmill_agent.protocol.signing import create_key
from tests.support.browser import PHONE, live, look, press
from tests.support.cli import failed, rows
from tests.support.intake import WHEAT, probe
from tests.support.pages import Visitor
from tests.support.station import toy_model, write_recording
from tests.support.tools import free_port, wait_until

EASIER = WHEAT | {
    "grades": [
        {"name": "A", "bin": 7, "limits": {"protein": {"min": 11.2}}},
        {"name": "B", "bin": 2},
    ]
}


class Office:
    """A workstation with a key, whose stations scan 12% protein."""

    def __init__(self, folder, url, new_station, run):
        self._run = run
        self.folder, self.url, self._new_station = folder, url, new_station
        create_key(folder / "rollout.key")
        (folder / "protein.onnx").write_bytes(toy_model())

    def station(self, products=None, **config):
        keys = {"public_keys": [str(self.folder / "rollout.pub")]}
        products = {"wheat": WHEAT} if products is None else products
        scans = {"driver": "replay", "path": "scans.csv", "repeat": True, "quantity": "absorbance"}
        config |= {"rollout": keys, "products": products, "instrument": scans}
        station = self._new_station(self.url, **config)
        write_recording(station.folder / "scans.csv", [12])
        return station

    def command(self, *words):
        where = "--to", "north-mill/intake-1", "--mqtt", self.url
        return [*words, *where, "--key", self.folder / "rollout.key"]

    def pushing(self, *options, **products):
        (file := self.folder / "products.toml").write_text(tomlkit.dumps({"products": products}))
        return self.command("push", file, "--why", "a new contract", *options)

    def push(self, *options, **products):
        return rows(self._run(*self.pushing(*options, **products)))

    def push_model(self, content, *options):
        (file := self.folder / "new.onnx").write_bytes(content)
        return rows(self._run(*self.command("push", file, *options)))

    def roll_back(self, *options):
        return rows(self._run(*self.command("rollback", *options)))


@pytest.fixture
def office(tmp_path, mosquitto, new_station, command):
    return Office(tmp_path, mosquitto.url, new_station, command)


def in_force(station, product="wheat"):
    return station.health()["products"][product]["definition"]


def truck(station, sample):
    lot = probe(station, sample, 3)[-1]["lot"]["average"]
    return lot["decision"], lot.get("bin"), lot["values"].get("protein", {}).get("model")


def test_a_product_without_models_collects_until_its_first_one(office, subscriber, command):
    rules = {key: rule for key, rule in WHEAT.items() if key != "models"}
    station = office.station({"wheat": rules}).start()
    assert truck(station, "T1") == ("collected", None, None)
    assert [it["decision"] for it in subscriber.wait_for("result", 3)] == ["collected"] * 3
    assert len(subscriber.wait_for("spectrum", 3)[0]["absorbance"]) == 141
    assert "none, so it collects" in command("status", station.file).stdout
    (office.folder / "wet.onnx").write_bytes(toy_model("moisture"))
    [row] = failed(office.command("push", office.folder / "wet.onnx"))
    assert "no value before this one" in row["detail"]
    office.push_model(toy_model())
    assert truck(station.kill().start(), "T2") == ("pass", 2, model_id(toy_model()))
    office.roll_back()
    assert truck(station, "T3")[0] == "collected"


def test_a_version_judges_only_lots_that_open_after_it_also_across_a_restart(office, command):
    station = office.station().start()
    old = probe(station, "T1", 1)[0]["product_version"]
    (office.folder / "protein.onnx").write_bytes(new_model := toy_model(bias=0.1))
    [row] = office.push(wheat=EASIER)
    assert (row["product"], row["outcome"], row["version"]) == (
        "wheat",
        "active",
        in_force(station)["version"],
    )
    assert station.scan()["product_version"] == old
    lot = station.kill().start().scan(sample="T1")["lot"]["average"]
    assert (lot["bin"], lot["values"]["protein"]["value"]) == (2, pytest.approx(12))
    assert truck(station, "T2") == ("pass", 7, model_id(new_model))
    station.ask("tag", sample="T1", tags={"tonnes": "20"})
    lots = [(it["sample"], it["product_version"], it["bin"]) for it in station.messages("lots")]
    assert lots == [("T1", old, 2), ("T2", row["version"], 7), ("T1", old, 2)]
    told = rf"version {row['version']}, pushed on [\d-]+ \d\d:\d\d \S+ with key \w+"
    told += f" by {getpass.getuser()}: a new contract"
    assert re.search(told, command("trace", station.data, "T2").stdout)
    assert re.search(told, command("status", station.file).stdout)
    assert "configured in the station's file" in command("trace", station.data, "T1").stdout


def test_a_station_keeps_its_version_if_it_cannot_run_the_new_one(office, command):
    station = office.station(modbus={"values": ["gluten"], "port": free_port()}).start()
    before = in_force(station)
    wet = WHEAT | {"limits": {"moisture": {"max": 14}}}
    assert "predicts moisture" in command.refused(*office.pushing(wheat=wet))
    assert "did you mean 'limits'" in command.refused(*office.pushing(wheat={"limit": {}}))
    assert "takes --why" in command.refused(*office.pushing("--why", "", wheat=WHEAT))
    for products, options, cause in [
        ({"wheat": wet}, ["--keep-models"], "predicts moisture"),
        ({"wheat": {"models": ["protein.onnx"]}}, [], "no product gives gluten"),
        ({"Wheat": WHEAT}, [], "is taken"),
        ({"wheat": {}}, [], "would no longer give protein"),
    ]:
        assert (
            cause
            in failed(office.pushing(*options, **products), stdin=subprocess.DEVNULL)[0]["detail"]
        )
    assert in_force(station) == before


def test_a_unit_changes_only_together_with_its_limits_and_by_agreement(office):
    station = office.station(
        {"wheat": {"models": ["protein.onnx"], "limits": {"protein": {"min": 10}}}}
    ).start()
    (office.folder / "protein.onnx").write_bytes(toy_model(unit="g/kg"))
    wheat = {"models": ["protein.onnx"], "limits": {"protein": {"min": 10}}}
    assert failed(office.pushing("--yes", wheat=wheat))[0]["outcome"] == "refused"
    wheat["limits"]["protein"]["min"] = 100
    assert (
        failed(office.pushing(wheat=wheat), stdin=subprocess.DEVNULL)[0]["outcome"] == "unconfirmed"
    )
    office.push("--yes", wheat=wheat)
    assert station.scan()["values"]["protein"]["unit"] == "g/kg"
    (station.stop().data / "models" / f"{sha256(toy_model(unit='g/kg'))}.onnx").unlink()
    assert (station.start().scan()["decision"], list(station.alarms())) == ("collected", ["model"])


def test_a_new_product_with_two_models_leaves_the_selection_alone_and_can_go_again(office):
    station = office.station().start()
    for name, bias in (("ash", 1), ("fat", 2)):
        (office.folder / f"{name}.onnx").write_bytes(toy_model(name, bias))
    office.push(durum={"models": ["ash.onnx", "fat.onnx"]})
    assert station.kill().start().scan()["product"] == "wheat"
    assert list(station.scan(product="durum")["values"]) == ["ash", "fat"]
    assert "select another" in failed(office.command("rollback"))[0]["detail"]
    station.ask("label", product="wheat")
    office.roll_back()
    assert list(station.kill().start().health()["products"]) == ["wheat"]


def test_a_station_without_products_waits_for_one(office):
    station = office.station({}).start()
    wait_until(lambda: "product" in station.alarms())
    office.push(wheat=WHEAT)
    assert (truck(station, "T1")[:2], station.alarms()) == (("pass", 2), {})


def test_an_edit_of_the_stations_file_takes_over_its_own_key_and_no_other(office):
    station, newer = office.station().start(), toy_model(bias=0.1)
    office.push_model(newer)
    office.push("--keep-models", wheat=EASIER)
    station.stop().configure(
        products={"wheat": WHEAT | {"limits": {"protein": {"min": 9}}}}
    ).start()
    assert truck(station, "T1") == ("pass", 7, model_id(newer))
    assert in_force(station)["rules"]["limits"] == {"protein": {"min": 9}}
    office.roll_back("--slot", "protein")
    assert truck(station, "T2") == ("pass", 7, model_id(toy_model()))
    office.roll_back()
    assert (truck(station, "T3")[1], in_force(station)["source"]) == (2, "configured")


def test_a_model_that_release_0_2_0_pushed_stays_in_force(office):
    station, newer = office.station(), toy_model(bias=0.1)
    (station.data / "models").mkdir(parents=True)
    (station.data / "models" / f"{sha256(newer)}.onnx").write_bytes(newer)
    slot = {"history": [sha256(toy_model()), sha256(newer)], "why": "pushed on a day"}
    slot["source"] = {"axis": "nm", "quantity": "absorbance"}
    (station.data / "pushed.json").write_text(
        json.dumps({"counter": 5, "slots": {"wheat/protein": slot}})
    )
    assert truck(station.start(), "T1")[2] == model_id(newer)
    office.push("--keep-models", wheat=EASIER)
    assert truck(station.kill().start(), "T2")[1:] == (7, model_id(newer))
    for _ in range(2):
        office.roll_back()
    assert truck(station.kill().start(), "T3")[1:] == (2, model_id(toy_model()))


def test_a_manager_tries_a_contract_and_it_reaches_a_station_that_was_offline(
    office, new_hub, database_options, new_page
):
    hub = (
        new_hub(office.url, "--key", office.folder / "rollout.key", *database_options)
        .start()
        .serving()
    )
    here, away = office.station().start(), office.station(station="intake-2")
    (away.folder / "protein.onnx").write_bytes(own := toy_model(bias=0.2))
    write_recording(away.folder / "scans.csv", [10.5])
    for sample in ("T1", "T2"):
        truck(here, sample)
    truck(away.start(), "T3")
    hub.wait_for(9)
    wait_until(lambda: hub.count("lots") == 3)
    away.stop()
    page = live(new_page(PHONE), f"{hub.url}/products")
    press(page, "Edit")
    press(page, "Try it on the last lots")
    assert "Of the last 3 lots, 0 would" in page.locator("#trial").inner_text()
    assert page.locator("#trial").inner_text().count("has these rules already") == 2
    page.get_by_text("Edit it again").click()
    page.locator("[name='grades.0.limits.0.min']").fill("11,2")
    page.locator("[name='grades.0.bin']").fill("7")
    press(page, "Try it on the last lots")
    assert (
        "2 lots: pass, grade B, bin 2 → pass, grade A, bin 7" in page.locator("#trial").inner_text()
    )
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    look(page, "trial")
    page.get_by_label("Why").fill("<i>Acme</i> 2027")
    press(page, "Send to 2 stations")
    page.get_by_text("Waits until the station is back").wait_for()
    wait_until(lambda: in_force(here)["rules"]["grades"] == EASIER["grades"])
    look(page, "waiting")
    # A job that the kill cuts short would hold up the later ones until it is taken for dead.
    with Visitor(hub) as visitor:
        wait_until(lambda: "On its way" not in visitor.read("/products"))

    hub.kill().start().serving()
    away.start().wait_for(
        lambda health: health["products"]["wheat"]["definition"]["source"] == "pushed"
    )
    assert truck(away, "T4")[2] == model_id(own)
    version = in_force(here)["version"]
    truck(here, "T5")
    with Visitor(hub) as visitor:
        wait_until(lambda: visitor.read("/audit").count("station switched") == 2, "the audit log")
        assert visitor.read("/audit").count("<i>Acme</i> 2027") == 4
        lot = wait_until(lambda: hub.query("SELECT id FROM lots WHERE sample = 'T5'"))[0][0]
        assert f"version {version}" in visitor.submit(f"/lots/{lot}/certificate")
        for _ in range(2):
            visitor.submit(
                "/products/north-mill/intake-1~wheat~/rollback", version=version, why="a slip"
            )
            wait_until(lambda: "On its way" not in visitor.read("/products"))
        assert "no longer runs version" in visitor.read("/products")
    assert truck(here, "T6")[1] == 2


def test_a_new_product_can_share_anothers_models_and_a_refusal_is_shown(office, new_hub):
    hub = new_hub(office.url, "--key", office.folder / "rollout.key").start().serving()
    station = office.station().start()
    order = {"product": "feed", "to": "north-mill/intake-1", "why": "x", "models_of": "wheat"}
    with Visitor(hub) as visitor:
        wait_until(lambda: "intake-1" in visitor.read("/products"))
        visitor.submit("/products/send", **order, rules='{"limits": {"fat": {"max": 3}}}')
        wait_until(lambda: "predicts fat" in visitor.read("/products"), "the refusal")
        visitor.submit("/products/send", **order, rules='{"limits": {"protein": {"max": 3}}}')
        wait_until(lambda: "feed" in station.health()["products"])
        assert "Refused" not in visitor.read("/products")
        assert "at least one station" in visitor.submit(
            "/products/send", **order | {"to": "a/b"}, rules="{}"
        )
    assert station.scan(product="feed")["decision"] == "fail"
