"""The link against real brokers: each trap that an MQTT client can fall into."""

import socket
import threading
from contextlib import ExitStack

import pytest

from nirmill.mill.broker import embedded_broker
from nirmill_agent.mqtt import (
    Acknowledged,
    BrokerError,
    BrokerSettings,
    Connected,
    Disconnected,
    Link,
    Message,
    Subscription,
    TooLargeError,
    Will,
)
from nirmill_agent.mqtt.settings import BrokerTable
from nirmill_drivers.errors import InputError
from nirmill_drivers.options import parse_options
from tests.support.mosquitto import Subscriber
from tests.support.tools import free_port, wait_until

SECRET = "hunter2-secret"
# Settings are made with this name, but nothing connects to it.
ELSEWHERE = "mqtt://broker.invalid"


@pytest.fixture
def connect():
    """Opens links, each with its `events` and a way to pick those of one type."""
    with ExitStack() as stack:

        def opened(url, *subscriptions, will=None, **settings):
            events = []
            link = Link(BrokerSettings(url, **settings), "test", events.append, subscriptions, will)
            link.seen = lambda kind: [event for event in events if isinstance(event, kind)]
            stack.enter_context(link).wait_connected(60)
            return link

        yield opened


def test_a_burst_beyond_the_window_arrives_in_order(connect, start_mosquitto):
    link = connect(start_mosquitto("max_inflight_messages 5").url, Subscription("a"))
    assert link.connected == Connected(mqtt5=True, max_packet_bytes=None, window=5)
    for number in range(300):
        link.publish("a", str(number), tag=number)
    assert link.flush(60)
    wait_until(lambda: len(link.seen(Message)) == len(link.seen(Acknowledged)) == 300)
    assert [int(message.payload) for message in link.seen(Message)] == list(range(300))
    assert link.seen(Acknowledged) == [Acknowledged(number, None, "a") for number in range(300)]
    assert link.room == 5


def test_a_message_larger_than_the_socket_takes_at_once_arrives(connect, mosquitto):
    link = connect(mosquitto.url, Subscription("a"))
    link.publish("a", bytes(12 << 20))
    assert len(wait_until(lambda: link.seen(Message))[0].payload) == 12 << 20


def test_nothing_is_sent_again_after_a_reconnect(connect, relay, subscriber):
    link = connect(relay.url)
    relay.half_open()
    assert link.publish("nirmill/unanswered", "1", tag="unanswered")
    relay.cut()
    wait_until(lambda: link.seen(Disconnected))
    assert not link.publish("nirmill/offline", "1")
    relay.heal()
    wait_until(lambda: link.publish("nirmill/after", "1"))
    assert [message.topic for message in wait_until(subscriber.messages)] == ["nirmill/after"]
    assert link.seen(Acknowledged) == []


def test_subscriptions_return_with_the_broker(connect, mosquitto):
    link = connect(mosquitto.url, Subscription("a"))
    mosquitto.restart()
    wait_until(lambda: len(link.seen(Connected)) == 2)
    link.publish("a", "1")
    assert wait_until(lambda: link.seen(Message)) == [Message("a", b"1")]


def test_the_announced_size_limit_is_kept_to_the_byte(connect, start_mosquitto):
    link = connect(start_mosquitto("max_packet_size 1000").url)
    with pytest.raises(TooLargeError, match="limit of 1000"):
        link.publish("a", bytes(990))
    link.publish("a", bytes(989), tag="fits")
    assert wait_until(lambda: link.seen(Acknowledged)) == [Acknowledged("fits", None, "a")]


def test_refusals_are_reported_and_block_nothing(connect, start_mosquitto, tmp_path):
    (tmp_path / "acl").write_text("topic readwrite open\n")
    link = connect(start_mosquitto(f"message_size_limit 100\nacl_file {tmp_path / 'acl'}").url)
    for topic, size in (("open", 101), ("closed", 1), ("open", 1)):
        link.publish(topic, bytes(size), tag=size)
    wait_until(lambda: len(link.seen(Acknowledged)) == 3)
    refusals = [answer.refusal for answer in link.seen(Acknowledged)]
    assert refusals == ["Packet too large", "Not authorized", None]
    assert link.seen(Disconnected) == []


def test_retained_messages_are_flagged_or_skipped(connect, mosquitto, subscriber):
    for topic in ("state", "order"):
        subscriber.publish(topic, "stored", retain=True)
    link = connect(mosquitto.url, Subscription("state"), Subscription("order", retained=False))
    subscriber.publish("order", "live but retained", retain=True)
    subscriber.publish("state", "live", retain=True)
    subscriber.publish("order", "live")
    wait_until(lambda: Message("order", b"live") in link.seen(Message))
    assert link.seen(Message)[:-1] == [Message("state", b"stored", True), Message("state", b"live")]


def test_the_will_follows_a_cut_but_not_a_goodbye(connect, relay, subscriber):
    with Link(BrokerSettings(relay.url), "a", id, will=Will("nirmill/polite", "1")) as polite:
        polite.wait_connected(60)
    connect(relay.url, will=Will("nirmill/cut", "1"))
    relay.cut()
    assert [message.topic for message in wait_until(subscriber.messages)] == ["nirmill/cut"]


def test_a_failing_handler_does_not_end_the_link(mosquitto, subscriber):
    with Link(BrokerSettings(mosquitto.url), "a", lambda event: 1 / 0) as link:
        link.wait_connected(60)
        link.publish("nirmill/a", "1", tag=1)
        assert link.flush(60)


def test_a_broker_without_mqtt_5_is_met_with_3_1_1(connect):
    with embedded_broker() as url, Subscriber(url) as subscriber:
        subscriber.publish("order", "stored", retain=True)
        link = connect(url, Subscription("order", retained=False), will=Will("will", "1"))
        assert not link.connected.mqtt5
        subscriber.publish("order", "live")
        assert wait_until(lambda: link.seen(Message)) == [Message("order", b"live")]


def test_an_absent_or_foreign_server_is_named(connect):
    with pytest.raises(BrokerError, match="that the broker runs"):
        connect(f"mqtt://127.0.0.1:{free_port()}")

    def answer_as_a_web_server():
        for _ in range(2):
            with server.accept()[0] as client:
                client.recv(1000)
                client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer_as_a_web_server, daemon=True).start()
        with pytest.raises(BrokerError, match="check"):
            connect(f"mqtt://127.0.0.1:{server.getsockname()[1]}")


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({}, "mqtt.url is missing"),
        ({"url": "127.0.0.1:1883"}, "must look like"),
        ({"url": "http://localhost"}, "must look like"),
        ({"url": f"mqtt://user:{SECRET}"}, "must look like"),
        ({"url": f"mqtts://user:{SECRET}@localhost"}, "no user or password"),
        ({"url": ELSEWHERE, "username": "a", "password": SECRET}, "unencrypted"),
        ({"url": "mqtt://localhost.invalid", "username": "a", "password": SECRET}, "unencrypted"),
        ({"url": ELSEWHERE, "password": SECRET}, "needs a username"),
        ({"url": ELSEWHERE, "username": "a", "password_env": SECRET}, "is not set"),
        ({"url": ELSEWHERE, "username": "a", "password_file": "absent"}, "cannot read"),
        ({"url": ELSEWHERE, "passwd": SECRET}, "mqtt.passwd is not a known key"),
        ({"url": ELSEWHERE, "password": [SECRET]}, "mqtt.password must be text"),
        ({"url": ELSEWHERE, "ca_file": "ca.pem"}, "use mqtts://"),
        ({"url": "mqtts://localhost", "ca_file": "absent.pem"}, "absent.pem"),
    ],
)
def test_unsafe_or_mistaken_settings_are_refused_without_the_password(table, complaint, tmp_path):
    with pytest.raises(InputError, match=complaint) as refusal:
        parse_options(BrokerTable, table, "mqtt", tmp_path)
    assert SECRET not in str(refusal.value)


def test_a_password_comes_from_a_file_or_the_environment_and_stays_hidden(tmp_path, monkeypatch):
    (tmp_path / "secret").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    monkeypatch.setenv("NIRMILL_MQTT_PASSWORD", SECRET)
    for source in ({"password_file": "secret"}, {}):
        table = {"url": ELSEWHERE, "username": "a", "allow_clear_password": True, **source}
        settings = parse_options(BrokerTable, table, "mqtt", tmp_path)
        assert settings.password == SECRET
        assert SECRET not in repr(settings)
    assert parse_options(BrokerTable, {"url": ELSEWHERE}, "mqtt").password is None
