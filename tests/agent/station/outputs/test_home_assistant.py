"""A real station's discovery messages, with their templates run by Jinja as Home Assistant does."""

import json
import re

from jinja2.sandbox import ImmutableSandboxedEnvironment

from nirmill_agent.station.outputs.home_assistant import discovery
from tests.support.findings import findings, rules
from tests.support.hub import measurement, result
from tests.support.intake import intake, probe
from tests.support.mosquitto import Subscriber


def state(config, message, key="value_template"):
    return ImmutableSandboxedEnvironment().from_string(config[key]).render(value_json=message)


def test_one_switch_gives_sensors_that_read_the_stations_messages(mosquitto, new_station):
    station = new_station(mosquitto.url, home_assistant=True).start()
    station.scan(sample="00417")
    with Subscriber(mosquitto.url, "#") as late:
        configs = late.wait_for("config", 8)
        for kind in ("latest", "health", "status"):
            late.wait_for(f"intake-1/{kind}")
        retained = {message.topic: json.loads(message.payload) for message in late.messages()}
    assert {
        c["name"]: state(c, retained[c["state_topic"]]) for c in configs if c["name"] != "Backlog"
    } == {
        "Sample": "00417",
        "Product": "wheat",
        "Scan status": "ok",
        "Decision": "pass",
        "Alarms": "0",
        "protein": "12.0",
        "protein limit": "pass",
    }
    status = retained[configs[0]["availability_topic"]]
    assert state(configs[0], status, "availability_template") == "online"


def test_lots_and_grades_have_sensors_and_a_probe_decides_nothing(mosquitto, new_station):
    station = intake(new_station(mosquitto.url, home_assistant=True), [14])
    with Subscriber(mosquitto.url, "#") as late:
        configs = late.wait_for("config", 17)

    def states(probes):
        messages = {"latest": probe(station, "T7", probes)[-1], "health": station.health()}
        return {c["name"]: state(c, messages[c["state_topic"].split("/")[-1]]) for c in configs}

    wanted = (
        "Decision",
        "Lot",
        "Lot progress",
        "Lot decision",
        "Lot grade",
        "Lot bin",
        "Lot gluten",
    )
    assert [[found[name] for name in wanted] for found in (states(1), states(2))] == [
        ["None", "T7", "probe 2 of 3", "None", "None", "None", "None"],
        ["None", "T7", "the lot is closed", "pass", "A", "1", "33.0"],
    ]


def test_odd_names_stay_text_and_doubtful_values_are_unknown():
    name = 'fat "}} {{ 1/0 }} é'
    example = findings(**{name: None}) | {"authenticity": {"a.b": {}}}
    messages = discovery("mühle", "intake.1", True, [(rules(""), example)])
    assert all(
        re.fullmatch(r"homeassistant/sensor/[\w-]+/[\w-]+/config", t, re.A) for t in messages
    )
    assert {topic.split("/")[2] for topic in messages} == {"nirmill_m-hle_intake-1"}, "for the ACL"
    assert not messages.keys() & discovery("mühle", "intake-1", True, [(rules(""), example)]).keys()
    configs = {config["name"]: config for config in map(json.loads, messages.values())}
    assert configs[name]["device"]["name"].endswith("(simulated)")
    assert state(configs[name], result(values={name: measurement(12.2)})) == "12.2"
    for values in ({}, {name: measurement(status="outlier")}):
        assert state(configs[name], result(values=values)) == "None"
    suspect = result(authenticity={"a.b": {"verdict": "suspect"}})
    assert state(configs["a.b verdict"], suspect) == "suspect"
