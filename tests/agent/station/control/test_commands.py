"""Commands over MQTT and the local socket, and the schemas of all that is said."""

import json
import os
import re
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import jsonschema
import psutil
import pytest

from nirmill_agent import schemas
from nirmill_agent.model.runtime import model_id
from nirmill_agent.protocol.commands import new_command
from nirmill_agent.protocol.wire import Topic, timestamp
from tests.support.cli import NIRMILL, nirmill, refused, rows
from tests.support.station import TOPIC, Station, toy_model
from tests.support.tools import free_port, need_tool


def with_clock(synced):
    patch = f"import nirmill_agent.station.clock as c; c.is_synced = lambda: {synced}"
    return [sys.executable, "-c", f"{patch}\nfrom nirmill.cli.main import main; main()"]


def answer(subscriber, name, command, count=1):
    subscriber.publish(f"{TOPIC}/cmd/{name}", command)
    return subscriber.wait_for(f"reply/{command['id']}", count)[-1]


def in_seconds(seconds):
    return timestamp(datetime.now(UTC) + timedelta(seconds=seconds))


def test_only_replay_works_over_mqtt_by_default(new_station, mosquitto, subscriber):
    station = new_station(mosquitto.url).start()
    health = station.health()
    for name in ("scan", "reference", "label", "correct"):
        command = new_command(health, sample="A", seq=1, by="me", why="test")
        assert "remote_commands = true" in answer(subscriber, name, command)["message"]
    assert not answer(subscriber, "status", new_command(health))["ok"]
    assert answer(subscriber, "replay", new_command(health, from_seq=1))["ok"]
    assert not answer(subscriber, "replay", new_command(health, from_seq=1, journal="x"))["ok"]
    assert (station.health()["seq"], station.health()["sample"]) == (0, None)


def test_retained_expired_repeated_and_malformed_commands_do_nothing(
    new_station, mosquitto, subscriber
):
    subscriber.publish(f"{TOPIC}/cmd/scan", new_command(None), retain=True)
    station = new_station(mosquitto.url, remote_commands=True).start(with_clock(synced=True))
    subscriber.wait_for("health")
    subscriber.publish(f"{TOPIC}/cmd/scan", new_command(None), retain=True)
    for junk in (
        b"",
        b"\xff{",
        b"[]",
        b"[" * 9999,
        {"id": "a/#"},
        {**new_command(None), "id": "a\n"},
    ):
        subscriber.publish(f"{TOPIC}/cmd/scan", junk)
        subscriber.publish(f"{TOPIC}/receipt/hub", junk)
    for index, fields in enumerate(
        [
            {},
            {"expires": in_seconds(-1)},
            {"expires": "2999-13-45T00:00:00Z"},
            {"expires": in_seconds(60), "sample": 417},
            {"expires": in_seconds(60), "sample": "a\0b"},
            {"expires": in_seconds(60), "product": "rye"},
        ]
    ):
        assert not answer(subscriber, "scan", {"id": f"bad{index}", **fields})["ok"]
    assert station.health()["seq"] == 0
    once = new_command(None, ttl_s=600, sample="00417")
    assert answer(subscriber, "scan", once)["data"]["result"]["sample"] == "00417"
    assert "already" in answer(subscriber, "scan", once, 2)["message"]
    station.kill().start(with_clock(synced=True))
    subscriber.wait_for("status", 2, where=lambda status: status["status"] == "online")
    assert "already" in answer(subscriber, "scan", once, 3)["message"]
    assert station.health()["seq"] == 1


def test_an_unsynchronised_station_obeys_only_commands_timed_by_its_own_clock(
    new_station, mosquitto, subscriber
):
    station = new_station(mosquitto.url, remote_commands=True).start(with_clock(synced=False))
    [health, *_] = subscriber.wait_for("health")
    assert "cannot tell" in answer(subscriber, "scan", new_command(None))["message"]
    assert "expired" in answer(subscriber, "scan", new_command(health, ttl_s=-1))["message"]
    assert not answer(subscriber, "scan", new_command({**health, "clock": "earlier"}))["ok"]
    assert not answer(subscriber, "replay", new_command(None, 86400, from_seq=1))["ok"]
    assert answer(subscriber, "replay", new_command(None, from_seq=1))["ok"]
    assert station.health()["seq"] == 0
    assert (
        answer(subscriber, "scan", new_command(health))["data"]["result"]["clock_synced"] is False
    )


def test_every_real_message_fits_its_published_schema(new_station, mosquitto, subscriber, command):
    station = new_station(
        mosquitto.url, remote_commands=True, scan={"trigger": "command", "repeats": 2}
    )
    key = station.folder / "rollout.key"
    command("keygen", key)
    products = {"wheat": {"models": ["protein.onnx"], "lot": {"scans": 3}}}
    station.configure(rollout={"public_keys": ["rollout.pub"]}, products=products)
    station.on_bench().start()
    for name, arguments in [
        ("scan", {}),
        ("reference", {"subject": "dark"}),
        ("reference", {}),
        ("label", {"sample": "A", "tags": {"ticket": "7"}}),
        ("scan", {}),
        ("close", {}),
        ("tag", {"sample": "A", "tags": {"tonnes": "27.5"}}),
        ("settle", {"sample": "A", "decision": "fail", "by": "me", "why": "wet", "overrule": True}),
        ("scan", {"check": True}),
        ("correct", {"seq": 1, "sample": "B", "by": "me", "why": "typo"}),
        ("replay", {"from_seq": 1}),
        ("fetch", {"model": model_id(toy_model()), "offset": 0, "length": 100}),
    ]:
        assert answer(subscriber, name, new_command(station.health(), **arguments))["ok"]
    (station.folder / "new.onnx").write_bytes(toy_model(bias=1))
    target = ("--to", "north-mill/intake-1", "--mqtt", mosquitto.url)
    command("push", station.folder / "new.onnx", "--key", key, *target)
    result = station.on_bench(window=12).scan()
    subscriber.publish(f"{TOPIC}/receipt/hub", {k: result[k] for k in ("journal", "seq", "time")})
    station.stop()
    subscriber.wait_for("status", 2)
    seen = set()
    for message in subscriber.messages():
        topic = Topic.parse(message.topic)
        seen.add(name := f"cmd-{topic.name}" if topic.kind == "cmd" else topic.kind)
        schema = json.loads((schemas.FOLDER / f"{name}.json").read_text())
        payload = json.loads(message.payload, parse_constant=pytest.fail)
        jsonschema.Draft202012Validator({**schema, "additionalProperties": False}).validate(payload)
    assert seen == set(schemas.SHAPES)


def test_the_commands_reach_a_station_without_a_broker_in_a_deep_folder(tmp_path):
    with Station(
        tmp_path / ("mill " * 20) / ("é" * 60), f"mqtt://127.0.0.1:{free_port()}"
    ) as station:
        assert "no station is running" in refused("status", station.file)
        station.start()
        assert "already running" in refused("run", station.file)
        assert "next sample: =1+1" in nirmill("label", station.file, "--sample", "=1+1").stdout
        [row] = rows(nirmill("scan", station.file))
        assert (row["sample"], row["status"], row["protein_limit"]) == ("'=1+1", "ok", "pass")
        assert "needs no white reference" in refused("reference", station.file)
        shown = nirmill("status", station.file).stdout
        assert re.search(r"backlog +1 ", shown)
        assert re.search(r"ALARM +broker", shown)


def test_a_corrected_id_is_appended_and_trace_recomputes_with_the_kept_model(new_station, command):
    station = new_station(scan={"trigger": "command", "repeats": 2}).on_bench().start()
    station.take_references().on_bench(window=[12.0, 12.2])
    result = station.scan(sample="00417")
    command(
        "correct", station.file, "--seq", 1, "--sample", "00471", "--by", "Intake", "--why", "typo"
    )
    assert "no result 9" in command.refused(
        "correct", station.file, "--seq", 9, "--sample", "A", "--why", "x"
    )
    station.stop()
    (station.folder / "protein.onnx").write_bytes(toy_model(bias=3))
    assert station.start().scan()["values"]["protein"]["value"] == pytest.approx(15.1)
    assert [row["sample"] for row in station.export()] == ["00471", ""]

    shown = command("trace", station.data, "00417").stdout
    for fact in ("00471, not 00417 (Intake: typo)", "min 11.5: pass", "agrees; protein 12.1"):
        assert fact in shown
    [trace] = json.loads(command("trace", station.data, "00471", "--json").stdout)
    assert trace["result"] == result
    assert len(trace["spectrum"]["repeats"]) == 2
    assert set(trace["reference"]["data"]["counts"]) == {"dark", "white"}
    assert "no result there has" in command.refused("trace", station.data, "417")

    with closing(sqlite3.connect(station.data / "journal.db")) as database, database:
        database.execute("UPDATE spectra SET scans = zeroblob(length(scans))")
    done = subprocess.run(
        [*NIRMILL, "trace", station.data, "00471"], capture_output=True, text=True
    )
    assert (done.returncode, "checksum" in done.stdout + done.stderr) == (1, True)


def test_systemd_hears_ready_and_is_fed_until_only_a_restart_can_help(new_station):
    station = new_station(scan={"every_s": 0.05, "timeout_s": 0.1}).on_bench()
    name = f"nirmill-test-{os.getpid()}"
    station.environment["NOTIFY_SOCKET"] = f"@{name}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{name}")
        systemd.settimeout(60)
        station.launch()
        heard = iter(lambda: systemd.recv(256), None)
        assert b"READY=1" in heard
        assert next(heard) == b"WATCHDOG=1"
        station.on_bench(fault="hang")
        systemd.settimeout(1.5)
        deadline = time.monotonic() + 60
        with pytest.raises(TimeoutError):
            all(time.monotonic() < deadline for _ in iter(lambda: systemd.recv(256), None))
        assert "instrument" in station.alarms(), "it still answers"


def test_the_station_contacts_nothing_but_its_broker(
    new_station, mosquitto, subscriber, monkeypatch
):
    # The station must switch onnxruntime's telemetry off by itself.
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    station = new_station(mosquitto.url, scan={"every_s": 0.01})
    calls = station.folder / "calls"
    strace = [
        need_tool("strace"),
        "-f",
        "-o",
        calls,
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg",
    ]
    station.launch([*strace, *NIRMILL])
    subscriber.wait_for("result", 100)
    [daemon] = psutil.Process(station.process.pid).children()
    daemon.terminate()
    assert station.process.wait(60) == 0
    addresses = set(re.findall(r"\{sa_family=AF_(?:INET|PACKET)[^}]*\}", calls.read_text()))
    port = f"sin_port=htons({mosquitto.port})"
    assert addresses == {f'{{sa_family=AF_INET, {port}, sin_addr=inet_addr("127.0.0.1")}}'}
