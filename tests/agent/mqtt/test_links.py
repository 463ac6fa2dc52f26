"""The shipped Mosquitto configuration, with station, hub and commands connecting through it."""

import json
import subprocess

import pytest

from nirmill_agent.mqtt import Acknowledged, BrokerError, BrokerSettings, Link
from tests.support.certificates import Authority
from tests.support.cli import NIRMILL, nirmill, refused
from tests.support.mosquitto import Subscriber
from tests.support.secured_broker import SECRET, STATION, SecuredBroker
from tests.support.station import TOPIC, toy_model
from tests.support.tools import wait_until

OTHER = "nirmill/v1/north-mill/intake-2"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with SecuredBroker(tmp_path_factory.mktemp("broker")) as secured:
        yield secured


def refusal_of(settings):
    with Link(settings, "test", id) as link, pytest.raises(BrokerError) as refusal:
        link.wait_connected(60)
    assert SECRET not in str(refusal.value)
    return str(refusal.value)


def test_station_hub_and_push_work_through_it(new_station, new_hub, tmp_path):
    with SecuredBroker(tmp_path) as broker, Subscriber(broker.account("viewer"), "#") as viewer:
        key = tmp_path / "signing.key"
        nirmill("keygen", key)
        certificate, private_key = map(str, broker.authority.issue(STATION))
        mqtt = {"url": broker.by_certificate, "ca_file": str(broker.authority.file)}
        station = new_station(
            mqtt=mqtt | {"cert_file": certificate, "key_file": private_key},
            rollout={"public_keys": [str(next(tmp_path.glob("*.pub")))]},
            home_assistant=True,
        ).start()
        station.scan(sample="before-the-hub")
        hub = new_hub(broker.by_password, *broker.options("hub")).start()
        station.wait_for(lambda health: health["receipts"] == {"hub": 1})

        model = tmp_path / "protein.onnx"
        model.write_bytes(toy_model(bias=1))
        target = ("--to", "north-mill/intake-1", "--key", key, "--mqtt", broker.by_password)
        command = [*NIRMILL, "push", model, *target, *broker.options("viewer")]
        denied = subprocess.run(command, capture_output=True, text=True)
        assert denied.returncode != 0
        assert "ACL" in denied.stdout + denied.stderr
        pushed = nirmill("push", model, *target, "--yes", *broker.options("operator"))
        assert station.scan()["values"]["protein"]["value"] == pytest.approx(12)
        hub.wait_for(2)
        assert station.alarms() == {}
        assert viewer.messages("config")
        said = [pushed.stdout, pushed.stderr, hub.log.read_text(), *map(str, viewer.events)]
        assert SECRET not in "".join(said)
        assert SECRET.encode() not in b"".join(file.read_bytes() for file in hub.data.iterdir())


@pytest.mark.parametrize(
    ("account", "allowed"),
    [
        (STATION, {f"{TOPIC}/result", f"{TOPIC}/reply/a"}),
        ("hub", {f"{TOPIC}/cmd/scan", f"{OTHER}/cmd/scan", f"{TOPIC}/receipt/hub"}),
        ("operator", {f"{TOPIC}/cmd/scan", f"{OTHER}/cmd/scan"}),
        ("viewer", set()),
    ],
)
def test_each_account_writes_only_its_own_topics(broker, account, allowed):
    topics = [
        f"{TOPIC}/{kind}"
        for kind in ("result", "reply/a", "cmd/scan", "receipt/hub", "receipt/erp")
    ]
    topics += [f"{OTHER}/{kind}" for kind in ("result", "status", "reply/a", "cmd/scan")]
    topics += ["nirmill/v1/south-mill/intake-1/result", "homeassistant/sensor/other/a/config"]
    events = []
    with Link(broker.account(account), "test", events.append) as link:
        link.wait_connected(60)
        for topic in topics:
            link.publish(topic, "{}", tag=topic)
        wait_until(lambda: len(events) > len(topics))
    assert {e.tag for e in events if isinstance(e, Acknowledged) and not e.refusal} == allowed


def test_a_station_reads_only_its_own_topics(broker):
    with Subscriber(broker.account(STATION)) as station, Subscriber(broker.account("hub")) as hub:
        for topic in (f"{OTHER}/cmd/scan", f"{TOPIC}/cmd/scan"):
            hub.publish(topic, {})
        assert [message.topic for message in wait_until(station.messages)] == [f"{TOPIC}/cmd/scan"]


def test_wrong_missing_and_expired_credentials_are_turned_away(broker, tmp_path):
    assert "password" in refusal_of(broker.account("hub", password=f"not-{SECRET}"))
    assert "password" in refusal_of(broker.account(None, password=None))
    foreign = Authority(tmp_path).issue("hub")
    for files in ((), foreign, broker.authority.issue("hub", days_left=-1)):
        assert "certificate" in refusal_of(broker.holder_of(*files))
    assert "mqtts://" in refusal_of(BrokerSettings(broker.by_password.replace("mqtts", "mqtt")))


def test_a_broker_that_another_authority_signed_is_not_trusted(broker, tmp_path):
    for ca_file in (None, Authority(tmp_path, "another").file):
        assert "not trusted" in refusal_of(broker.account("hub", ca_file=ca_file))


@pytest.mark.parametrize(
    ("certificate", "cause"),
    [({"days_left": -1}, "expired"), ({"address": "127.0.0.2"}, "mismatch")],
)
def test_station_hub_and_commands_name_a_bad_broker_certificate(
    certificate, cause, new_station, new_hub, tmp_path, command
):
    with SecuredBroker(tmp_path, **certificate) as broker:
        login = {"username": STATION, "password_file": str(broker.password_file)}
        mqtt = {"url": broker.by_password, "ca_file": str(broker.authority.file), **login}
        station = new_station(mqtt=mqtt).start()
        hub = new_hub(broker.by_password, *broker.options("hub")).launch().wait_for_log(cause)
        command("keygen", tmp_path / "key")
        target = (
            "--to",
            "north-mill/intake-1",
            "--key",
            tmp_path / "key",
            "--mqtt",
            broker.by_password,
        )
        message = command.refused("rollback", *target, "--yes", *broker.options("operator"))
        assert cause in message
        assert cause in wait_until(lambda: station.alarms().get("broker"))
        assert station.scan()["status"] == "ok"
        said = (
            message + hub.log.read_text() + station.log.read_text() + json.dumps(station.health())
        )
        assert SECRET not in said
        assert "New client connected" not in broker.log.read_text()


def test_the_hub_keeps_a_password_from_another_host_in_clear(tmp_path):
    (tmp_path / "password").write_text(SECRET)
    login = ("--mqtt-user", "hub", "--mqtt-password-file", tmp_path / "password")
    # The folder cannot be made, so nothing would connect even if this check failed.
    folder = tmp_path / "password" / "hub"
    message = refused("hub", "--mqtt", "mqtt://broker.invalid", *login, "--data-dir", folder)
    assert "unencrypted" in message


def test_a_half_open_link_is_noticed_and_replaced(relay, subscriber):
    events = []
    settings = BrokerSettings(relay.url)
    object.__setattr__(settings, "keepalive_s", 2)  # Shorter than a user may choose.
    with Link(settings, "test", events.append) as link:
        link.wait_connected(60)
        relay.half_open()
        wait_until(lambda: len(events) > 1)
        wait_until(lambda: link.publish("nirmill/again", "1"))
        wait_until(subscriber.messages)
    assert "Keep alive" in events[1].reason
