"""Signed models on their way to real stations, through a real Mosquitto."""

import os
import pty
import subprocess
import time

import numpy as np
import psutil
import pytest

from nirmill_agent.model.archive import sha256
from nirmill_agent.model.runtime import model_id
from nirmill_agent.mqtt import BrokerSettings
from nirmill_agent.mqtt.command_client import Address
from nirmill_agent.mqtt.fleet import Fleet
from nirmill_agent.protocol.signing import create_key, read_private_key, sign
from tests.support.bench_driver import AXIS_NM, absorbance_of
from tests.support.cli import NIRMILL, failed, nirmill, refused, rows
from tests.support.station import toy_model, use_pls_model
from tests.support.tools import wait_until

ADDRESS = Address("north-mill", "intake-1")
# They differ by less than their errors.
OLD, NEW = toy_model(), toy_model(bias=0.05)
SCANNING = {"every_s": 0.02}


@pytest.fixture
def key(tmp_path):
    create_key(tmp_path / "rollout.key")
    return tmp_path / "rollout.key"


@pytest.fixture
def trusting(new_station, key):
    keys = {"public_keys": [str(key.with_suffix(".pub"))]}
    return lambda url, **config: new_station(url, rollout=keys, **config)


def arguments(command, key, url, content=None, to=(ADDRESS,)):
    file = key.with_name("new.onnx")
    file.write_bytes(content or b"")
    addresses = [part for address in to for part in ("--to", str(address))]
    options = ["--key", key, "--mqtt", url, *addresses]
    return [command, *[file] * bool(content), *options]


def active(station):
    return station.health()["products"]["wheat"]["models"][0]


def assert_each_value_is_its_models(station, biases):
    """Scans repeat 12, 11 and 11.5; each model adds its own bias; no number is skipped."""
    found = station.export()
    assert [int(row["seq"]) for row in found] == list(range(1, len(found) + 1))
    for row in found:
        expected = [12, 11, 11.5][int(row["sample"]) - 1] + biases[row["protein_nir_model"]]
        assert float(row["protein_nir"]) == pytest.approx(expected)


def test_keygen_keeps_the_key_private_and_never_overwrites(tmp_path):
    assert nirmill("keygen", cwd=tmp_path).stdout.strip() == "rollout.pub"
    assert (tmp_path / "rollout.key").stat().st_mode & 0o777 == 0o600
    assert "exists" in refused("keygen", cwd=tmp_path)


def test_a_pushed_model_survives_a_restart_and_rolls_back_step_by_step(
    trusting, key, mosquitto, subscriber, command
):
    station = trusting(mosquitto.url, scan=SCANNING).start()
    newer = toy_model(bias=0.1)
    assert "no earlier model" in failed(arguments("rollback", key, mosquitto.url))[0]["detail"]
    for content in (NEW, NEW, newer):
        [row] = rows(command(*arguments("push", key, mosquitto.url, content)))
        assert (row["outcome"], row["model"]) == ("active", model_id(content))
    shown = command("status", station.kill().start().file, "--all").stdout
    assert f"{model_id(newer)}, pushed on " in shown
    for content in (NEW, OLD):
        command(*arguments("rollback", key, mosquitto.url))
        assert station.scan()["values"]["protein"]["model"] == model_id(content)
    assert active(station.kill().start())["why"].startswith("rolled back")
    events = subscriber.wait_for("event", 5, where=lambda event: event["kind"] == "model")
    changes = {event["number"]: event["data"]["model"] for event in events}
    assert list(changes.values()) == list(map(model_id, (OLD, NEW, newer, NEW, OLD)))
    assert_each_value_is_its_models(
        station, {model_id(OLD): 0, model_id(NEW): 0.05, model_id(newer): 0.1}
    )


def test_bad_pushes_are_refused_while_scanning_goes_on(trusting, key, mosquitto, tmp_path):
    station = trusting(mosquitto.url, scan=SCANNING).start()
    create_key(tmp_path / "other.key")

    def signed(content=NEW, signer=key, **changes):
        manifest = {
            **ADDRESS._asdict(),
            "product": "wheat",
            "slot": "protein",
            "sha256": sha256(content),
            "size": len(content),
            "counter": time.time_ns() // 1000,
            "rollback": False,
            "replace_own": False,
        } | changes
        return sign(manifest, read_private_key(signer)), manifest["counter"]

    def refusal(offer, sent=NEW):
        reply = fleet.ask(ADDRESS, "push", **offer[0])
        if reply["ok"]:
            reply = fleet.ask(ADDRESS, "chunk", counter=offer[1], offset=0, data=sent, last=True)
        assert not reply["ok"]
        assert active(station)["id"] == model_id(OLD)
        return reply["message"]

    with Fleet(BrokerSettings(mosquitto.url), [ADDRESS]) as fleet:
        fleet.health(ADDRESS, 60)
        good, counter = signed()
        altered = good["manifest"].replace(b'"replace_own":false', b'"replace_own":true')
        assert "signature" in refusal(({**good, "manifest": altered}, counter))
        assert "signature" in refusal(({**good, "signature": b""}, counter))
        assert "signature" in refusal(({"manifest": good["manifest"]}, counter))
        assert "signature" in refusal(signed(signer=tmp_path / "other.key"))
        assert "is for north-mill/intake-2" in refusal(signed(station="intake-2"))
        assert "is for south-mill/intake-1" in refusal(signed(site="south-mill"))
        assert "no slot" in refusal(signed(product="rye"))
        assert "no slot" in refusal(signed(slot="../protein"))
        assert "not the one before" in refusal(signed(rollback=True))
        assert "SHA-256 differs" in refusal(used := signed(), toy_model(bias=0.06))
        assert "replay" in refusal(used)
        assert "truncated" in refusal(signed(), NEW[:-1])
        for content, cause in [
            (NEW[:500], "truncated"),
            (toy_model(format=99), "newer"),
            (toy_model(self_test={"absorbance": [[1] * 141], "outputs": {"value": [[1]]}}), "self"),
            (toy_model(axis_nm=np.linspace(1100, 2500, 50)), "cover"),
            (toy_model(simulated=True), "simulated"),
            (toy_model("moisture"), "no model of this product predicts protein"),
            (toy_model(unit="g/kg"), "unit would change"),
            (toy_model(unit=None), "from % to none stated"),
        ]:
            assert cause in refusal(signed(content), content)
        clock = station.kill().start().health()["clock"]
        wait_until(lambda: fleet.health(ADDRESS, 60)["clock"] == clock)
        assert "replay" in refusal(used)
    seq = station.health()["seq"]
    station.wait_for(lambda health: health["seq"] > seq)
    assert_each_value_is_its_models(station, {model_id(OLD): 0})


def test_each_stations_outcome_is_reported(new_station, trusting, key, mosquitto):
    trusting(mosquitto.url).start()
    new_station(mosquitto.url, station="keyless").start()
    trusting(mosquitto.url, station="stopped").start().stop()
    to = [ADDRESS, "north-mill/keyless", "north-mill/stopped", "north-mill/typo"]
    outcomes = failed([*arguments("push", key, mosquitto.url, NEW, to), "--wait", "2"])
    assert [row["outcome"] for row in outcomes] == ["active", "refused", *["unreachable"] * 2]
    for row, cause in zip(outcomes[1:], ("accepts no push", "offline", "no such"), strict=True):
        assert cause in row["detail"]


def test_the_memory_that_a_push_took_is_given_back(trusting, key, mosquitto, command):
    station = trusting(mosquitto.url).start()
    process = psutil.Process(station.process.pid)
    before = process.memory_info().rss
    command(*arguments("push", key, mosquitto.url, toy_model(bias=0.05, size_mb=8)))
    command(*arguments("rollback", key, mosquitto.url))
    wait_until(lambda: process.memory_info().rss - before < 4 << 20, "the memory to be returned")


def test_replacing_a_units_own_model_needs_confirmation(trusting, key, mosquitto):
    station = trusting(mosquitto.url)
    (station.folder / "protein.onnx").write_bytes(own := toy_model(provenance=[{"kind": "adjust"}]))
    station.start()
    push = arguments("push", key, mosquitto.url, NEW)
    assert failed(push, stdin=subprocess.DEVNULL)[0]["outcome"] == "unconfirmed"
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\ny\n")
    assert failed(push, stdin=terminal)[0]["outcome"] == "unconfirmed"
    assert active(station)["id"] == model_id(own)
    nirmill(*push, stdin=terminal)
    assert active(station)["id"] == model_id(NEW)
    os.close(keyboard)
    os.close(terminal)


def test_a_push_never_guesses_among_products(trusting, key, mosquitto, command):
    products = {name: {"models": ["protein.onnx"]} for name in ("wheat", "durum")}
    station = trusting(mosquitto.url, products=products).start()
    push = arguments("push", key, mosquitto.url, NEW)
    assert "--product durum --slot protein" in failed(push)[0]["detail"]
    command(*push, "--product", "durum")
    used = [station.scan(product=name)["values"]["protein"]["model"] for name in products]
    assert used == [model_id(OLD), model_id(NEW)]


@pytest.mark.parametrize("limit", ["max_packet_size 8000", "message_size_limit 8000"])
def test_a_model_goes_in_chunks_that_fit_and_outlasts_a_kill_midway(
    trusting, key, start_mosquitto, limit
):
    broker = start_mosquitto(limit)
    station = trusting(broker.url, scan=SCANNING).start()
    large = toy_model(bias=0.05, size_mb=1.5)
    command = [*NIRMILL, *arguments("push", key, broker.url, large)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as pushing:
        wait_until((station.data / "incoming.part").exists, "the first chunk")
        station.kill()
        assert [file.stem for file in station.data.glob("models/*")] == [sha256(OLD)]
        station.start()
        assert pushing.wait(120) == 0
    assert station.scan()["values"]["protein"]["model"] == model_id(large)
    assert_each_value_is_its_models(station, {model_id(OLD): 0, model_id(large): 0.05})


def test_a_lost_pushed_file_or_a_newly_configured_one_is_explained(
    trusting, key, mosquitto, command
):
    station = trusting(mosquitto.url).start()
    command(*arguments("push", key, mosquitto.url, NEW))
    (station.stop().data / "models" / f"{sha256(NEW)}.onnx").write_bytes(b"rot")
    assert active(station.start())["id"] == model_id(OLD)
    assert "push again" in station.alarms()["model"]
    command(*arguments("push", key, mosquitto.url, NEW))
    assert (active(station)["id"], station.alarms()) == (model_id(NEW), {})
    (station.stop().folder / "protein.onnx").write_bytes(toy_model(bias=5))
    assert "changed since the last push" in active(station.start())["why"]


@pytest.mark.parametrize("driver", ["replay", "folder"])
def test_files_are_read_as_the_configured_model_was_trained(
    trusting, mosquitto, key, driver, command
):
    options = {"settle_s": 0} if driver == "folder" else {}
    station = trusting(
        mosquitto.url, instrument={"driver": driver, "path": "in", **options}, scan=SCANNING
    )
    source = {"axis": "nm", "quantity": "reflectance"}
    (station.folder / "protein.onnx").write_bytes(toy_model(source=source))
    (station.folder / "in").mkdir()

    def save(sample):
        lines = [["sample", *AXIS_NM], [sample, *10 ** -absorbance_of(12)]]
        text = "".join(",".join(map(str, line)) + "\n" for line in lines)
        (station.folder / "in/scan.csv").write_text(text)

    save("before")
    station.start().wait_for(lambda health: health["seq"])
    command(*arguments("push", key, mosquitto.url, NEW))
    station.stop()
    save("after")
    station.start().wait_for(lambda health: health["seq"] == 2)
    assert [float(row["protein_nir"]) for row in station.export()] == pytest.approx([12, 12.05])


def test_a_push_drops_a_target_only_if_the_slot_is_named(trusting, mosquitto, key, command):
    station = trusting(mosquitto.url)
    use_pls_model(station)
    push = arguments("push", key, mosquitto.url, toy_model())
    station.start()
    assert "no longer give moisture" in failed(push)[0]["detail"]
    command(*push, "--slot", "protein", "--yes")
    assert active(station)["targets"] == ["protein"]


def test_a_model_that_answers_otherwise_on_recent_scans_needs_agreement(
    trusting, key, mosquitto, command
):
    station = trusting(mosquitto.url, scan=SCANNING).start()
    station.wait_for(lambda health: health["seq"] > 5)
    push = arguments("push", key, mosquitto.url, shifted := toy_model(bias=1))
    [row] = failed(push, stdin=subprocess.DEVNULL)
    assert (row["outcome"], active(station)["id"]) == ("unconfirmed", model_id(OLD))
    assert "protein differs by 1 (RMS; +1 on average)" in row["detail"]
    command(*push, "--yes")
    assert active(station)["id"] == model_id(shifted)
    command(*arguments("rollback", key, mosquitto.url))
    assert active(station)["id"] == model_id(OLD)


def test_a_clock_a_year_ahead_locks_nobody_out_and_no_lost_file_reopens_its_push(
    trusting, key, mosquitto, command
):
    station = trusting(mosquitto.url).start()
    counter = int((time.time() + 365 * 86400) * 1000)
    place = {**ADDRESS._asdict(), "product": "wheat", "slot": "protein", "counter": counter}
    file = {"sha256": sha256(NEW), "size": len(NEW), "rollback": False, "replace_own": False}
    recorded = sign(place | file, read_private_key(key))
    with Fleet(BrokerSettings(mosquitto.url), [ADDRESS]) as fleet:
        fleet.health(ADDRESS, 60)
        assert fleet.ask(ADDRESS, "push", **recorded)["ok"]
        assert fleet.ask(ADDRESS, "chunk", counter=counter, offset=0, data=NEW, last=True)["ok"]
        command(*arguments("rollback", key, mosquitto.url))
        assert active(station)["id"] == model_id(OLD)
        (station.kill().data / "pushed.json").unlink()
        clock = station.start().health()["clock"]
        wait_until(lambda: fleet.health(ADDRESS, 60)["clock"] == clock)
        assert "replay" in fleet.ask(ADDRESS, "push", **recorded)["message"]
