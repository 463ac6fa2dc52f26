"""The shipped flow in the real Node-RED, fed by a real station."""

import json
import subprocess
from contextlib import suppress

import httpx
import pytest

from tests.support.deployment import CHECKOUT
from tests.support.intake import intake, probe
from tests.support.station import TOPIC
from tests.support.tools import free_port, need_tool, wait_until

FLOW = CHECKOUT / "deploy" / "node-red-flow.json"


@pytest.fixture
def node_red(mosquitto, tmp_path):
    """Changes only the broker's port, and has the debug nodes write to the log."""
    program, port, log = need_tool("node-red"), free_port(), tmp_path / "node-red.log"
    nodes = json.loads(FLOW.read_text(encoding="utf-8"))
    changes = {"mqtt-broker": {"port": mosquitto.port}, "debug": {"console": True}}
    flow = [node | changes.get(node["type"], {}) for node in nodes]
    (tmp_path / "flow.json").write_text(json.dumps(flow))
    settings = {
        "uiHost": "127.0.0.1",
        "uiPort": port,
        "httpAdminRoot": False,
        "telemetry": {"enabled": False},
    }
    (tmp_path / "settings.js").write_text(f"module.exports = {json.dumps(settings)};")
    command = [program, "-u", tmp_path, "-s", tmp_path / "settings.js", tmp_path / "flow.json"]
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
    ):
        try:
            yield f"http://127.0.0.1:{port}/nirmill", log
        finally:
            process.kill()


def page_with(url, text):
    with suppress(httpx.TransportError):
        html = httpx.get(url, trust_env=False).text
        return text in html and html


def test_the_flow_sorts_results_and_shows_the_latest(node_red, mosquitto, new_station, subscriber):
    url, log = node_red
    station = new_station(mosquitto.url).start()
    wait_until(lambda: page_with(url, "online"), "Node-RED to subscribe")
    first = station.scan(sample="good")
    station.scan(sample="poor")
    subscriber.publish(f"{TOPIC}/result", first)
    subscriber.publish(f"{TOPIC}/result", first | {"seq": 99, "replayed": True})
    station.scan(sample="<b>near</b>")

    html = wait_until(lambda: page_with(url, "inconclusive"))
    assert "protein 11.5 % (11.25 to 11.75)" in html
    assert "&lt;b&gt;near" in html
    wait_until(lambda: "near" in log.read_text())
    lines = log.read_text().splitlines()
    assert [
        line.split("[debug:")[1] for line in lines if "[debug:" in line and "passed" in line
    ] == [
        "passed] good",
        "not passed] poor",
        "not passed] <b>near</b>",
    ]
    assert not [line for line in lines if "[error]" in line]


def test_only_a_whole_lot_works_the_gate_and_a_dead_station_is_noticed(
    node_red, mosquitto, new_station
):
    url, log = node_red
    station = intake(new_station(mosquitto.url), [14])
    wait_until(lambda: page_with(url, "online"), "Node-RED to subscribe")
    probe(station, "T7", 3)
    probe(station, "T8", 1)
    wait_until(lambda: page_with(url, "probe 2 of 3"))
    station.kill()
    wait_until(lambda: "is offline" in log.read_text())
    station.start()
    wait_until(lambda: "is back" in log.read_text())
    assert [
        line.split("[debug:")[1] for line in log.read_text().splitlines() if "[debug:" in line
    ] == [
        "passed] T7: grade A, bin 1",
        "alarm] north-mill/intake-1 is offline",
        "alarm] north-mill/intake-1 is back",
    ]
