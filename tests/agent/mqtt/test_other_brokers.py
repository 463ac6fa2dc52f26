"""Real stations and commands behind brokers that are stricter than Mosquitto."""

import pytest

from nirmill_agent.mqtt import BrokerError, BrokerSettings, Link
from nirmill_agent.protocol.signing import create_key
from tests.support.cli import nirmill, rows
from tests.support.mosquitto import Subscriber
from tests.support.station import TOPIC, fill_journal, nirmill_after, toy_model
from tests.support.strict_broker import StrictBroker
from tests.support.tools import wait_until

IMPATIENT = nirmill_after(
    "from nirmill_agent.mqtt import connection; connection._DISCARDED_AFTER_KEEPALIVES = 0.5"
)


def seqs(subscriber, kind="result"):
    return {message["seq"] for message in subscriber.payloads(kind)}


@pytest.mark.parametrize(
    ("forbidden", "says_why"),
    [("/spectrum", True), ("/spectrum", False), ("homeassistant/", True), ("/latest", False)],
)
def test_a_broker_that_hangs_up_on_one_topic_still_gets_every_result(
    new_station, mosquitto, subscriber, forbidden, says_why
):
    with StrictBroker(mosquitto.port, forbidden, says_why) as broker:
        station = new_station(broker.url, home_assistant=True)
        fill_journal(station, 20)
        station.start()
        wait_until(lambda: forbidden in station.alarms().get("refused", ""), "the alarm")
        for _ in range(6):
            station.scan()
        wait_until(lambda: seqs(subscriber) == set(range(1, 27)), "every result")
        assert len(broker.greetings) < 12


@pytest.mark.parametrize("says_why", [True, False], ids=["refusing", "discarding"])
def test_a_backlog_slows_to_the_brokers_rate(new_station, mosquitto, subscriber, says_why):
    with StrictBroker(mosquitto.port, per_s=100, says_why=says_why) as broker:
        station = new_station(mqtt={"url": broker.url, "keepalive_s": 5})
        fill_journal(station, 150)
        station.start(IMPATIENT).wait_for(
            lambda health: not health["backlog"] and not health["alarms"]
        )
        wait_until(lambda: len(seqs(subscriber) & seqs(subscriber, "spectrum")) == 150)
        assert 0 < broker.over_rate <= 45


def test_push_and_receipts_keep_to_fixed_ids_eight_filters_and_exact_retained_topics(
    new_station, mosquitto, subscriber, tmp_path
):
    public_key, model = create_key(tmp_path / "key"), tmp_path / "new.onnx"
    model.write_bytes(toy_model(bias=0.05))
    with StrictBroker(mosquitto.port, is_aws=True, client_ids={"intake-1", "desk"}) as broker:
        with Link(BrokerSettings(broker.url), "a", id) as link, pytest.raises(BrokerError) as error:
            link.wait_connected(60)
        assert "set client_id" in str(error.value)
        station = new_station(
            mqtt={"url": broker.url, "client_id": "intake-1"},
            rollout={"public_keys": [str(public_key)]},
        )
        receipt = {"journal": fill_journal(station, 3), "seq": 3}
        subscriber.publish(f"{TOPIC}/receipt/hub", receipt, retain=True)
        station.start().wait_for(lambda health: health["receipts"] == {"hub": 3})
        for name in ("b", "c"):
            origin = {"site": "north-mill", "station": name, "status": "offline"}
            subscriber.publish(f"nirmill/v1/north-mill/{name}/status", origin, retain=True)
        to = ("--to", "north-mill/b,north-mill/c,north-mill/intake-1", "--wait", "1")
        options = ("--key", tmp_path / "key", "--mqtt", broker.url, "--mqtt-client-id", "desk")
        with pytest.raises(AssertionError, match="2 of 3 stations did not switch"):
            nirmill("push", model, *to, *options)
        assert station.health()["products"]["wheat"]["models"][0]["source"] == "pushed"


def test_a_slow_broker_is_neither_probed_without_credentials_nor_downgraded(mosquitto):
    with StrictBroker(mosquitto.port, delay_s=1) as broker:
        with Link(BrokerSettings(broker.url, username="me", password="pw"), "a", id) as link:
            assert link.wait_connected(60).mqtt5
        assert len(broker.greetings) == 1
        with Link(BrokerSettings(broker.url), "a", id) as link:
            assert link.wait_connected(60).mqtt5


def test_a_broker_without_retained_messages_serves_station_and_push(
    new_station, start_mosquitto, tmp_path, command
):
    broker, model = start_mosquitto("retain_available false"), tmp_path / "new.onnx"
    model.write_bytes(toy_model(bias=0.05))
    keys = {"public_keys": [str(create_key(tmp_path / "key"))]}
    with Subscriber(broker.url) as consumer:
        station = new_station(broker.url, rollout=keys, scan={"every_s": 0.2}).start()
        consumer.wait_for("latest", 2)
    options = ("--to", "north-mill/intake-1", "--key", tmp_path / "key", "--mqtt", broker.url)
    assert rows(command("push", model, *options))[0]["outcome"] == "active"
    assert station.alarms() == {}


def test_the_alarm_gives_the_discovery_topic_that_an_acl_must_allow(
    new_station, start_mosquitto, tmp_path
):
    acl = tmp_path / "acl"
    acl.write_text("topic readwrite nirmill/#\n")
    broker = start_mosquitto(f"acl_file {acl}")
    station = new_station(broker.url, station="intake_1", home_assistant=True).start()
    refusal = wait_until(lambda: station.alarms().get("refused"), "the alarm")
    node = "homeassistant/sensor/nirmill_north-mill_intake_1"
    assert f"{node}/" in refusal
    acl.write_text(f"topic readwrite nirmill/#\ntopic write {node}/+/config\n")
    broker.restart()
    station.wait_for(lambda health: not health["alarms"])
