"""What the delivery loop makes of each answer of a receiver, on a clock that the test moves."""

import json
import ssl
from unittest.mock import Mock, patch

import pytest
from msgspec.structs import replace

from nirmill_agent.hub.alerts import serving, webhooks
from nirmill_agent.hub.alerts.channels import AlertSender
from nirmill_agent.hub.alerts.config import Alert, Webhook
from nirmill_agent.hub.alerts.serving import Delivery, DeliveryError
from nirmill_agent.hub.alerts.webhooks import WebhookSender
from nirmill_agent.hub.store import outbox
from nirmill_agent.hub.store.database import View
from nirmill_agent.protocol.wire import timestamp
from tests.support.certificates import Authority
from tests.support.hub import measurement
from tests.support.hub_records import deliver, lot
from tests.support.receivers import HttpReceiver, MailReceiver
from tests.support.tools import Clock


def webhook(receiver, **settings):
    return WebhookSender(Webhook(name="erp", url=receiver.url, secret="s" * 16, **settings))


def alert(url, **settings):
    usual = Alert(name="shift", url=url, about=frozenset({"lot"}), min_interval_s=0)
    return AlertSender(replace(usual, **settings))


def failed(number, **changes):
    fails = {"decision": "fail", "values": {"protein": measurement(9, "fail")}, "time": timestamp()}
    return lot(number, sample=f"T{number}", **fails | changes)


def samples(receiver):
    return [each["data"]["sample"] for each in receiver.taken]


@pytest.fixture
def serve(store, monkeypatch):
    """Gives a function that stores lots, and then serves the outlet for some seconds."""
    clock = Clock(monkeypatch)

    def begin(sender):
        delivery = Delivery(store, sender, "one")

        def run(seconds, *lots):
            deliver(store, *lots)
            for _ in range(0, seconds, 5):
                while delivery.round():
                    pass
                clock.ahead_s += 5
            with store.reading() as view:
                return outbox.failed(view, 10)

        return run

    return begin


def send_again(store):
    with store.writing() as connection:
        outbox.send_again(View(connection), None)


@pytest.mark.parametrize(("status", "seconds"), [(422, 5), (500, 200)])
def test_a_refused_record_is_named_and_put_aside_and_can_be_sent_again(
    store, serve, status, seconds
):
    with HttpReceiver(lambda body: status if b'"T2"' in body else 200) as erp:
        run = serve(webhook(erp))
        [aside] = run(seconds, *map(failed, (1, 2, 3, 4)))
        assert (aside.subject, aside.due) == ("lot T2 at north-mill/intake-1", None)
        assert (str(status) in aside.fault, samples(erp)) == (True, ["T1", "T3", "T4"])
        erp.status = 200
        assert run(60) == [aside]
        send_again(store)
        assert (run(5), samples(erp)[3:]) == ([], ["T2"])


@pytest.mark.parametrize("status", [404, 500, 503])
def test_an_outage_of_any_length_puts_nothing_aside_and_keeps_the_order(serve, status, monkeypatch):
    # The 24 lots of the outage fill the outbox more than twice over.
    for module in (serving, webhooks):
        monkeypatch.setattr(module, "BATCH", 10)
    with HttpReceiver() as erp:
        run = serve(webhook(erp))
        run(5, failed(1))
        erp.status = status
        assert all(letter.due for letter in run(600, *map(failed, range(2, 26))))
        erp.status = 200
        assert (run(60), samples(erp)) == ([], [f"T{number}" for number in range(1, 26)])


def test_a_receiver_that_is_gone_gets_nothing_until_a_manager_says_so(store, serve):
    with HttpReceiver(410) as erp:
        serve(webhook(erp))(100, failed(1), failed(2))
        erp.status, restarted = 200, serve(webhook(erp))
        [stopped] = restarted(100, failed(3))
        assert (stopped.is_stopped, len(erp.attempts)) == (True, 1)
        send_again(store)
        assert (restarted(5), samples(erp)) == ([], ["T1", "T2", "T3"])


def test_a_receiver_is_left_alone_for_as_long_as_it_asks(serve):
    with HttpReceiver(429, [("Retry-After", "120")]) as erp:
        run = serve(webhook(erp))
        run(110, failed(1))
        erp.status = 200
        assert len(erp.attempts) == 1
        assert (run(20), samples(erp)) == ([], ["T1"])


def test_a_200_counts_without_its_body(serve):
    with HttpReceiver(stalls=True) as erp:
        assert (serve(webhook(erp))(5, failed(1), failed(2)), samples(erp)) == ([], ["T1", "T2"])


def test_a_home_made_authority_is_trusted_also_where_python_is_strict_and_no_other(tmp_path):
    def strict(*given, create=ssl.create_default_context, **options):
        (context := create(*given, **options)).verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    own, other = Authority(tmp_path), Authority(tmp_path, "other")
    with (
        HttpReceiver(certificate=own.issue("erp")) as erp,
        patch("ssl.create_default_context", strict),
    ):
        trusting, doubting = (webhook(erp, ca_file=str(it.file)) for it in (own, other))
        trusting.send(*trusting.tests())
        with pytest.raises(DeliveryError, match="not trusted"):
            doubting.send(*doubting.tests())
    assert len(erp.taken) == 1


def test_an_alert_that_a_service_refuses_holds_up_no_later_one(serve):
    with HttpReceiver(lambda body: 400 if b"T1" in body else 200) as chat:
        run = serve(alert(f"json://{chat.address}/"))
        run(5, failed(1))
        [aside] = run(60, failed(2))
    assert ("T1" in aside.subject, aside.due) == (True, None)
    assert ["T2" in each["message"] for each in chat.taken] == [True]


def test_a_redirected_alert_does_not_count_as_delivered(serve):
    with HttpReceiver(302) as chat:
        [waiting] = serve(alert(f"json://{chat.address}/"))(5, failed(1))
    assert waiting.due


@pytest.mark.parametrize("more", [",nobody@mill.example", "&cc=nobody@mill.example"])
def test_a_bad_address_brings_the_others_no_repeat(serve, more):
    with MailReceiver() as mail:
        [aside] = serve(alert(f"{mail.url},night@mill.example{more}"))(660, failed(1))
    assert sorted(each["To"] for each in mail.mails) == ["lab@mill.example", "night@mill.example"]
    assert (aside.recipient, aside.due, aside.tries) == ("nobody@mill.example", None, 1)


def test_a_mail_password_is_taken_as_written_or_the_test_says_why_not():
    def test(known, login, query="", **settings):
        with MailReceiver(known) as mail:
            sender = alert(mail.url.replace("//", f"//{login}") + query, **settings)
            sender.send(*sender.tests())
        return len(mail.mails)

    assert test("a;b:c", "hub:a;b:c@") == test("a;b", "", "&user=hub&pass=a;b") == 1
    assert test("a@b", "hub:a%40b@") == test("5%25;/#", "hub@", password="5%25;/#") == 1
    with pytest.raises(DeliveryError, match=r"refuses the user or the password; a % in the url"):
        test("5%25", "hub:5%25@")


@pytest.mark.parametrize(
    "url",
    [f"discord://{'1' * 18}/{'t' * 64}", "mmost://127.0.0.1/token", "workflows://127.0.0.1/ab/cd"],
)
def test_a_suppliers_name_reaches_a_chat_as_text(serve, url):
    name = "@everyone <@1> **Acme** [pay](x) _co_ `x`"
    with patch("requests.post", return_value=Mock(status_code=200, headers={})) as post:
        assert serve(alert(url))(5, failed(1, tags={"supplier": name})) == []
    sent = json.dumps(json.loads(post.call_args.kwargs["data"]), ensure_ascii=False)
    assert "Acme" in sent
    assert not [mark for mark in ("@everyone", "<@", "**", "[pay", "_co_", "`") if mark in sent]
