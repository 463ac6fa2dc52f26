"""Alerts and webhooks, against HTTP and SMTP servers of the tests' own."""

import hmac
import itertools
import json
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from nirmill_agent.hub.alerts import channels
from nirmill_agent.hub.alerts.config import Alert, Webhook
from nirmill_agent.hub.alerts.serving import Delivery, sending
from nirmill_agent.hub.alerts.webhooks import WebhookSender
from nirmill_agent.hub.store import processes, stations
from nirmill_agent.hub.store.database import Location, View
from nirmill_agent.hub.store.records.search import last_position
from nirmill_agent.hub.store.upkeep.opening import open_store
from nirmill_agent.protocol.wire import timestamp
from tests.support.hub import ORIGIN, health, measurement, result
from tests.support.hub_records import correction, deliver, event, lot
from tests.support.receivers import HttpReceiver, MailReceiver
from tests.support.tools import Clock, free_port, wait_until

SECRET = "sixteen characters or more"
STREAM = {"first_seq": 1, "scans": 9, "skipped": 0, "duration_s": 9, "out_of_limits_s": 0}
LAMP = {"code": "lamp", "message": "the lamp is dim", "since": timestamp()}


@contextmanager
def posting(store, *receivers, owner="one", **settings):
    hooks = [
        Webhook(name=each.address.replace(":", "-"), url=each.url, secret=SECRET, **settings)
        for each in receivers
    ]
    with sending(store, list(map(WebhookSender, hooks)), owner):
        yield


def told(receiver):
    return [(each["type"], each["data"].get("sample")) for each in receiver.taken]


def test_webhooks_are_signed_in_order_and_retried_across_restarts(store):
    deliver(store, result(1))
    with HttpReceiver(307) as erp, HttpReceiver(None) as hung, HttpReceiver() as quick:
        with posting(store, erp, hung, quick):
            for message in (result(2), lot(1), event(1), event(2, "notice"), event(3, "cleared")):
                deliver(store, message)
            wait_until(lambda: erp.attempts and hung.attempts and len(quick.taken) == 4)
        erp.status = 200
        deliver(store, correction(4, result(1), "T9"))
        with posting(store, erp, quick):
            wait_until(lambda: len(erp.taken) == len(quick.taken) == 5)
    kinds = [
        ("result", "00002"),
        ("lot", "T1"),
        ("alarm", None),
        ("cleared", None),
        ("result", "T9"),
    ]
    assert told(erp) == kinds
    assert erp.taken == quick.taken
    assert len({headers["Nirmill-Id"] for headers, _ in erp.attempts}) == 5
    for headers, body in erp.attempts:
        signed = f"{headers['Nirmill-Timestamp']}.".encode() + body
        assert (
            headers["Nirmill-Signature"]
            == f"sha256={hmac.digest(SECRET.encode(), signed, 'sha256').hex()}"
        )


def test_of_two_hub_processes_one_serves_a_webhook_and_keeps_to_its_sites(store):
    limits = {"sites": frozenset({"north-mill"}), "send": frozenset({"lots"})}
    with (
        HttpReceiver() as erp,
        posting(store, erp, **limits),
        posting(store, erp, owner="two", **limits),
    ):
        deliver(store, result(1), lot(1, site="south-mill"))
        for number in range(1, 6):
            deliver(store, lot(number, sample=f"T{number}"))
            wait_until(lambda number=number: ("lot", f"T{number}") in told(erp))
    assert told(erp) == [("lot", f"T{number}") for number in range(1, 6)]


def test_a_hub_that_starts_afresh_repeats_the_ids_and_reuses_no_cursor(tmp_path):
    positions = []
    with HttpReceiver() as erp:
        for count, name in enumerate(("lost", "restored"), 1):
            with open_store(Location(tmp_path / name)) as store:
                with posting(store, erp):
                    deliver(store, *map(result, range(1, 3 // count + 1)))
                    wait_until(lambda count=count: len(erp.taken) == 2 + count)
                with store.reading() as view:
                    positions.append(last_position(view))
    assert erp.taken[3] == erp.taken[0]
    assert positions[1] > positions[0]


def test_a_webhook_marks_a_backlog_as_replayed_and_no_live_lot_of_a_slow_clock(store):
    with HttpReceiver() as erp, posting(store, erp):
        deliver(store, lot(1, time="2020-01-01T00:00:00.000Z"))
        deliver(store, lot(2, sample="T2", time=timestamp()))
        wait_until(lambda: len(erp.taken) == 2)
        slow = timestamp(datetime.now(UTC) - timedelta(minutes=5))
        deliver(store, health(time=slow), lot(3, sample="T3", time=slow))
        wait_until(lambda: len(erp.taken) == 3)
    assert [each["data"]["replayed"] for each in erp.taken] == [True, False, False]


class Watch:
    """An alert channel on a clock that the test moves. It is started afresh for every step."""

    def __init__(self, store, receiver, monkeypatch, **settings):
        self._store, self._receiver, self._clock = store, receiver, Clock(monkeypatch)
        self._alert = Alert(name="chat", url=f"json://{receiver.address}/", **settings)
        Delivery(store, channels.AlertSender(self._alert), "one")

    def after(self, seconds, *messages, broker_fault=None, **state):
        """Let time pass, have the station report unless ``state`` is silent; return new lines."""
        self._clock.ahead_s += seconds
        report = [] if state.pop("silent", False) else [health(**state)]
        deliver(self._store, *report, *messages)
        with self._store.writing() as connection:
            processes.note_collector(View(connection), broker_fault, None)
            stations.save_states(
                connection, {tuple(ORIGIN.values()): {"clock_behind_s": self._clock.ahead_s}}
            )
        before = len(self._receiver.taken)
        Delivery(self._store, channels.AlertSender(self._alert), "one").round()
        return [
            line for new in self._receiver.taken[before:] for line in new["message"].splitlines()
        ]


@pytest.fixture
def chat():
    with HttpReceiver() as receiver:
        yield receiver


@pytest.fixture
def watch(tmp_path, chat, monkeypatch):
    with open_store(Location(tmp_path / "hub")) as store:
        yield Watch(store, chat, monkeypatch)


def failed(number, sample, **changes):
    fails = {"decision": "fail", "values": {"protein": measurement(9, "fail")}, "time": timestamp()}
    return lot(number, sample=sample, **fails | changes)


def test_a_flapping_alarm_gives_one_message_at_its_start_and_one_at_its_end(watch):
    lines = [watch.after(20, alarms=[LAMP] * (step % 2)) for step in range(1, 20)]
    assert [*itertools.chain(*lines)] == lines[4] == ["north-mill/intake-1: the lamp is dim"]
    assert watch.after(1) == watch.after(290) == []
    assert watch.after(20) == ["No longer so: north-mill/intake-1: the lamp is dim"]
    assert watch.after(1, alarms=[LAMP]) == watch.after(5) == watch.after(1000) == []


def test_a_silent_station_is_told_unless_it_is_the_hub_that_hears_nothing(watch):
    deaf = {"silent": True, "broker_fault": "the broker is down"}
    assert watch.after(0) == watch.after(40, **deaf) == []
    assert watch.after(70, **deaf) == ["no results can reach the hub: the broker is down"]
    assert watch.after(1, silent=True) == []
    [line] = watch.after(70, silent=True)
    assert line.startswith("north-mill/intake-1 is offline or silent; last heard at")
    assert watch.after(1) == []
    assert len(watch.after(400)) == 2


def test_a_due_check_and_a_filling_disk_are_told_together(watch):
    state = {"products": {"wheat": {"models": [], "limits": {}, "check_due": "send samples"}}}
    state["disk"] = health()["disk"] | {"days_left": 2.0}
    assert watch.after(0, **state) == []
    assert watch.after(61, **state) == [
        "north-mill/intake-1, wheat: send samples",
        "north-mill/intake-1: its journal has room for 2.0 more days without receipts",
    ]


def test_a_failed_lot_is_told_at_once_and_again_only_if_it_no_longer_fails(watch, chat):
    chat.status = 500
    assert watch.after(0, failed(1, "T1", tags={"supplier": "Acme"}), lot(2, sample="T2")) == []
    chat.status = 200
    line = "north-mill/intake-1: lot T1 (wheat, from Acme) failed on protein"
    assert watch.after(1) == [line]
    assert watch.after(60, failed(3, "T1", revision=2)) == []
    assert watch.after(60, lot(4, sample="T1", revision=3, time=timestamp())) == []
    assert watch.after(300) == [f"No longer so: {line}"]
    suspect = {"durum": {"verdict": "suspect", "score": 2.0, "model": "m"}}
    assert "is suspect as durum" in watch.after(60, failed(5, "T5", authenticity=suspect))[0]
    assert watch.after(2 * 86_400) == watch.after(400) == []


def test_an_outlier_is_told_with_its_own_reason(watch):
    why = "the file names sample C2, but C1 was entered"
    doubted = {"status": "outlier", "decision": "outlier", "reasons": [why], "time": timestamp()}
    assert watch.after(0, lot(1, sample="C2", **doubted)) == [
        f"north-mill/intake-1: lot C2 (wheat) is an outlier, so its values are not reliable: {why}"
    ]


def test_a_lot_that_waits_too_long_is_told_until_it_is_settled(store, chat, monkeypatch):
    watch = Watch(store, chat, monkeypatch, about=frozenset({"lot"}), waiting_s=1800, clear_s=0)

    def doubtful(number, sample, minutes, **changes):
        opened = timestamp(datetime.now(UTC) - timedelta(minutes=minutes))
        state = {"decision": "inconclusive", "opened": opened, "time": timestamp()}
        return lot(number, sample=sample, **state | changes)

    [line] = watch.after(0, doubtful(1, "T1", 31), doubtful(2, "T2", 5))
    assert "lot T1 (wheat) is inconclusive, and has waited to be settled since" in line
    ruling = {"decision": "fail", "grade": None, "lab": {}, "by": "Ada", "why": "musty"}
    ruling |= {"time": timestamp(), "was": "inconclusive", "was_grade": None}
    lines = watch.after(60, doubtful(3, "T1", 31, revision=2, decision="fail", settled=ruling))
    assert "was rejected (settled by Ada: musty; as measured: inconclusive)" in lines[0]
    assert lines[1:] + watch.after(60) == [f"No longer so: {line}"]


def test_a_stream_that_fails_and_recovers_while_the_receiver_is_down_is_told(watch, chat):
    flowing = {"id": "belt", "closed_by": None, "stream": STREAM, "time": timestamp()}
    chat.status = 503
    recovered = lot(2, sample="B1", revision=2, **flowing)
    assert watch.after(0, failed(1, "B1", **flowing), recovered) == watch.after(400) == []
    chat.status = 200
    line, made, ended = watch.after(40)
    assert ("lot B1 (wheat) failed" in line, ended) == (True, f"No longer so: {line}")
    assert made.startswith("(as of 20")


def test_many_failed_lots_are_all_told_in_messages_that_chat_services_take(watch, chat):
    chat.status = lambda body: 400 if len(json.loads(body)["message"]) > 1024 else 200
    supplier = {"supplier": "Cooperativa Agricola del Basso Vercellese e della Lomellina"}
    lines = watch.after(0, *(failed(n, f"T{n}", tags=supplier) for n in range(1, 21)))
    assert [line.split()[2] for line in lines] == [f"T{n}" for n in range(1, 21)]
    assert 1 < len(chat.taken) == len(chat.attempts) < 5


def test_a_product_without_lots_alerts_for_each_load_and_once_for_a_line(watch):
    fails = {"values": {"protein": measurement(9, "fail")}, "time": timestamp()}
    probe = {"id": "a", "sample": "T2", "scans": 1, "needed": 3, "closed": False, "advice": ""}
    results = [result(1, sample="T1", **fails), result(2, sample="T2", lot=probe, **fails)]
    results += [result(seq, sample=None, **fails) for seq in (3, 4)]
    truck, line = watch.after(0, *results)
    assert truck == "north-mill/intake-1: lot T1 (wheat) failed on protein"
    assert watch.after(60, result(5, sample=None, time=timestamp())) == []
    assert watch.after(400) == [f"No longer so: {line}"]


def test_a_replayed_backlog_gives_one_message(watch):
    old = {"time": "2020-01-01T00:00:00.000Z"}
    for step in range(5):
        assert (
            watch.after(40, *(failed(10 * step + n, f"T{step}-{n}", **old) for n in range(1, 11)))
            == []
        )
    assert watch.after(70) == ["failed or doubtful lots that arrived late: 50; see the history"]
    many = watch.after(70, *(failed(100 + n, f"new-{n}") for n in range(30)))
    assert (len(many), many[-1]) == (21, "and 10 more; see the hub's pages")


def test_a_database_that_is_away_is_told_by_mail_as_text(database_url, postgresql):
    name = database_url.rpartition("/")[2]
    with MailReceiver() as mail, open_store(Location.of(database_url)) as store:
        alert = Alert(
            name="lab", url=mail.url, delay_s=0, min_interval_s=0, about=frozenset({"lot", "hub"})
        )
        with store.writing() as connection:
            processes.note_collector(View(connection), None, None)
            connection.exec_driver_sql("UPDATE collectors SET heard = heard + 600")
        with sending(store, [channels.AlertSender(alert)], "one"):
            deliver(store, failed(1, "<b>T1</b>\nBcc: x@mill.example", id="one"))
            wait_until(lambda: mail.mails)
            postgresql.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            postgresql.execute(
                f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"
            )
            wait_until(lambda: any("its database" in each["Subject"] for each in mail.mails))
            postgresql.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
            wait_until(lambda: "No longer so: the hub cannot" in mail.mails[-1]["Subject"])
    first = mail.mails[0]
    assert (first["Bcc"], first["To"]) == (None, "lab@mill.example")
    assert first.get_content_type() == "text/plain"
    assert "lot <b>T1</b> Bcc: x@mill.example (wheat) failed" in first.get_content()


def test_the_command_tests_every_address_and_shows_none(command, tmp_path):
    file = tmp_path / "hub.toml"
    with MailReceiver() as mail, HttpReceiver() as erp:
        sound = f'[[alerts]]\nname = "lab"\nurl = "{mail.url}"\n'
        sound += f'[[webhooks]]\nname = "erp"\nurl = "{erp.url}"\nsecret = "{SECRET}"\n'
        file.write_text(sound, "utf-8-sig")
        assert command("test-alerts", file).stderr.count(": sent") == 2
        dead = f"me:hush@127.0.0.1:{free_port()}/hush"
        file.write_text(
            f'{sound}[[alerts]]\nname = "chat"\nurl = "json://{dead}"\n'
            f'[[webhooks]]\nname = "old"\nurl = "http://{dead}"\nsecret = "{SECRET}"'
        )
        said = command.refused("test-alerts", file)
    assert "alert chat: the message was not taken" in said
    assert "2 of 4" in said
    assert (len(mail.mails), told(erp)) == (2, [("test", None)] * 2)
    for table, cause in [
        ('[[alerts]]\nname = "a"\nurl = "hush://hush"', "Apprise address"),
        ('[[alerts]]\nurl = "json://hush"', "field `name`"),
        ('[[alerts]]\nurl = "json://hush"\ndelay = 3', "delay"),
        (f'[[webhooks]]\nname = "a"\nurl = "ftp://hush"\nsecret = "{SECRET}"', "must look like"),
        ('[[webhooks]]\nurl = "http://hush"\nsecret = "hush"', "secret"),
    ]:
        file.write_text(table)
        said += command.refused("test-alerts", file)
        assert cause in said.splitlines()[-1]
    assert "hush" not in said
