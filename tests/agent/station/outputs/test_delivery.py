"""What reaches a subscriber through a real Mosquitto, whatever happens to the broker."""

import time

import pytest

from nirmill.mill.broker import embedded_broker
from nirmill_agent.protocol.commands import RECEIPT_WINDOW, new_command
from tests.support.mosquitto import Relay, Subscriber
from tests.support.station import TOPIC, fill_journal, nirmill_after
from tests.support.tools import wait_until

# Mosquitto always offers MQTT 5, so the station is made to start from the older protocol.
OLD_PROTOCOL = nirmill_after(
    "from nirmill_agent.mqtt import Link\n"
    "attempt = Link._attempt; Link._attempt = lambda link, mqtt5: attempt(link, False)"
)


def seqs(subscriber, kind="result"):
    return [message["seq"] for message in subscriber.payloads(kind)]


def has_alarm(code):
    return lambda health: any(alarm["code"] == code for alarm in health["alarms"])


def is_calm(health):
    return not health["alarms"] and health["backlog"] == 0


def retained(url, kind):
    with Subscriber(url, f"{TOPIC}/{kind}") as late:
        return late.wait_for(kind)[0]


def test_status_follows_a_clean_stop_and_a_kill(new_station, mosquitto, subscriber):
    station = new_station(mosquitto.url).start()
    station.scan()
    station.stop().start()
    subscriber.wait_for("status", 3)
    station.kill()
    statuses = [message["status"] for message in subscriber.wait_for("status", 4)]
    assert statuses == ["online", "offline", "online", "offline"]
    assert retained(mosquitto.url, "status")["status"] == "offline"
    assert retained(mosquitto.url, "latest")["seq"] == 1
    assert seqs(subscriber) == [1], "a clean stop saves the cursor"


def test_backlog_follows_an_outage_and_a_kill_once_and_leaves_latest_alone(
    new_station, subscriber, relay
):
    relay.cut()
    station = new_station(relay.url).start()
    for _ in range(20):
        station.scan()
    assert "broker" in station.alarms()
    assert station.kill().start().health()["backlog"] == 20
    relay.heal()
    station.wait_for(is_calm)
    station.scan()
    subscriber.wait_for("latest", where=lambda latest: latest["seq"] == 21)
    results = subscriber.payloads("result")
    assert [(r["seq"], r["replayed"]) for r in results] == [(n, n < 21) for n in range(1, 22)]
    assert seqs(subscriber, "spectrum") == list(range(1, 22))
    assert [(m["seq"], m["replayed"]) for m in subscriber.payloads("latest")] == [
        (20, False),
        (21, False),
    ]


def test_acknowledged_results_that_a_killed_broker_lost_can_be_replayed(new_station, mosquitto):
    station = new_station(mosquitto.url).start()
    made = [station.scan() for _ in range(5)]
    station.wait_for(is_calm)
    mosquitto.restart()
    with Subscriber(mosquitto.url) as consumer:
        [health, *_] = consumer.wait_for("health")
        consumer.publish(f"{TOPIC}/cmd/replay", new_command(health, from_seq=2, to_seq=99))
        assert consumer.wait_for("result", 4) == [{**r, "replayed": True} for r in made[1:]]
        assert consumer.wait_for("reply")[0]["data"]["missing"] == []
        assert seqs(consumer, "latest") == [5]


def test_results_sent_into_a_half_open_link_are_sent_again(new_station, subscriber, relay):
    station = new_station(mqtt={"url": relay.url, "keepalive_s": 5}).start()
    subscriber.wait_for("health")
    relay.half_open()
    for _ in range(250):
        station.scan()
    subscriber.wait_for("result", 250)
    assert seqs(subscriber) == list(range(1, 251))
    assert seqs(subscriber, "latest") == [250]


def test_a_late_will_does_not_leave_the_station_marked_offline(new_station, mosquitto, subscriber):
    new_station(mosquitto.url).start()
    [online] = subscriber.wait_for("status")
    subscriber.publish(f"{TOPIC}/status", {**online, "status": "offline"}, retain=True)
    assert subscriber.wait_for("status", 3)[-1] == online


def test_history_is_paced_live_results_go_first_and_receipts_open_the_throttle(
    new_station, mosquitto, subscriber
):
    station = new_station(mosquitto.url, storage={"backlog_per_s": 5})
    journal = fill_journal(station, 1000)
    began = time.monotonic()
    station.start().scan()
    subscriber.wait_for("result", where=lambda result: result["seq"] == 1001)
    assert len(seqs(subscriber)) <= 3 + 5 * (time.monotonic() - began)
    for seq in (0, RECEIPT_WINDOW, 2 * RECEIPT_WINDOW):
        subscriber.publish(f"{TOPIC}/receipt/mine", {"journal": journal, "seq": seq})
        limit = min(seq + RECEIPT_WINDOW, 1000)
        wait_until(lambda limit=limit: limit in seqs(subscriber), "a window of history", 30)
        assert len(seqs(subscriber)) <= limit + 3 + 5 * (time.monotonic() - began)
    assert sorted(seqs(subscriber)) == list(range(1, 1002))


@pytest.mark.parametrize(
    ("limit", "command"),
    [("max_packet_size", None), ("message_size_limit", None), ("max_packet_size", OLD_PROTOCOL)],
    ids=["announced", "unannounced", "hung-up-on"],
)
def test_an_oversized_spectrum_raises_an_alarm_is_kept_and_blocks_nothing(
    new_station, start_mosquitto, limit, command
):
    broker = start_mosquitto(f"{limit} 2500")
    station = new_station(broker.url)
    with Subscriber(broker.url) as consumer:
        station.start(*[command] if command else [])
        station.scan()
        station.wait_for(has_alarm("refused"))
        station.scan()
        consumer.wait_for("result", where=lambda result: result["seq"] == 2)
        assert station.health()["backlog"] == 2
        assert consumer.payloads("spectrum") == []
    station.stop()
    broker.configure("")
    broker.restart()
    with Subscriber(broker.url) as consumer:
        station.start().wait_for(is_calm)
        assert [len(s["absorbance"]) for s in consumer.wait_for("spectrum", 2)] == [141, 141]


def test_a_message_that_the_acl_refuses_is_kept_until_it_is_allowed(
    new_station, start_mosquitto, tmp_path
):
    acl = tmp_path / "acl"
    acl.write_text(f"topic deny {TOPIC}/result\ntopic readwrite #\n")
    broker = start_mosquitto(f"acl_file {acl}")
    with Relay(broker.port) as link:
        station = new_station(link.url).start()
        station.scan()
        assert station.wait_for(has_alarm("refused"))["backlog"] == 1
        link.cut()
        acl.write_text("topic readwrite #\n")
        broker.restart()
        with Subscriber(broker.url) as consumer:
            link.heal()
            assert consumer.wait_for("result")[0]["seq"] == 1
            station.wait_for(is_calm)


def test_an_acknowledgement_without_subscribers_moves_the_cursor(new_station, mosquitto):
    station = new_station(mosquitto.url, scan={"every_s": 0}).start()
    station.wait_for(lambda health: health["seq"] > 300)
    station.configure(scan={"trigger": "command"}).stop().start()
    assert station.wait_for(is_calm)["seq"] == len(station.export())


def test_home_assistant_discovery_is_sent_only_when_switched_on(new_station, mosquitto):
    with Subscriber(mosquitto.url, "#") as listener:
        station = new_station(mosquitto.url).start().stop()
        listener.wait_for("status", 2)
        assert listener.messages("homeassistant") == []
        station.configure(home_assistant=True).start()
        listener.wait_for("homeassistant", where=lambda sensor: sensor["name"] == "protein")


def test_a_broker_that_knows_only_mqtt_3_gets_everything_too(new_station):
    with embedded_broker() as url, Subscriber(url) as consumer:
        station = new_station(url)
        fill_journal(station, 30)
        station.start().wait_for(is_calm)
        assert not consumer.link.connected.mqtt5
        assert {result["seq"] for result in consumer.wait_for("result", 30)} == set(range(1, 31))
        station.stop()
