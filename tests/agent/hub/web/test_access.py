"""Who may reach the pages of a real hub."""

import os
import socket

import httpx
import pytest

from nirmill_agent.hub.web.access import Access
from nirmill_drivers.errors import InputError
from tests.support.hub import TOPIC, Hub, health, result
from tests.support.mosquitto import Mosquitto, Subscriber
from tests.support.pages import PASSWORD, add_person
from tests.support.tools import wait_until

SCAN = "/stations/north-mill/intake-1/scan"
EVERYTHING = ["/", "/history", "/history.csv", "/results/1", "/live/fleet"]


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("broker")) as running:
        yield running


@pytest.fixture(scope="module")
def plain(broker, tmp_path_factory):
    with (
        Hub(tmp_path_factory.mktemp("hub"), broker.url).start().serving() as hub,
        Subscriber(broker.url) as subscriber,
        httpx.Client(base_url=hub.url, trust_env=False, timeout=60) as client,
    ):
        subscriber.publish(f"{TOPIC}/health", health())
        subscriber.publish(f"{TOPIC}/result", result())
        wait_until(hub.count)
        yield client


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"host": "0.0.0.0"}, "needs TLS"),
        ({"host": "::"}, "needs TLS"),
        ({"host": ""}, "needs TLS"),
        ({"names": ("hub.example",)}, "needs TLS"),
        ({"names": ("hub.example",), "behind_tls_proxy": True}, "needs accounts"),
        ({"behind_tls_proxy": True}, "hostname"),
        ({"names": ("https://hub.example",)}, "the name alone"),
        ({"tls_cert": os.devnull}, "PEM certificate"),
    ],
)
def test_serving_others_needs_accounts_and_tls(settings, complaint):
    with pytest.raises(InputError, match=complaint):
        Access(**settings).require_a_way_in(has_accounts=False)


def test_beyond_loopback_it_answers_to_addresses_and_its_own_names_only():
    access = Access("0.0.0.0", names=("Hub.example",), behind_tls_proxy=True)
    assert all(map(access.answers_to, ("hub.example", "192.0.2.1", socket.gethostname().lower())))
    assert not any(map(access.answers_to, ("", "rebound.example", "hub.example.rebound.example")))


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Host": "rebound.example@127.0.0.1"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"},
        {"X-Forwarded-For": "127.0.0.2"},
    ],
)
def test_other_sites_can_neither_read_nor_press_buttons(plain, headers):
    for path in EVERYTHING:
        assert plain.get(path, headers=headers).status_code in (403, 421)
    assert plain.post(SCAN, json={}, headers=headers).status_code in (403, 421)


def test_a_command_needs_our_origin_and_the_stations_consent(plain):
    assert plain.post(SCAN, json={}).status_code == 403
    own = {"Origin": str(plain.base_url).rstrip("/")}
    answer = plain.post(SCAN, json={}, headers=own).json()
    assert not answer["ok"]
    assert "remote_commands = true" in answer["message"]
    assert plain.post(SCAN.replace("scan", "push"), json={}, headers=own).status_code == 404
    assert plain.post(SCAN, content=b"\xff", headers=own).status_code == 400
    assert plain.post(SCAN, content=bytes(10**5), headers=own).status_code == 413


def test_a_link_from_elsewhere_opens_but_no_frame_does(plain):
    page = plain.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert page.status_code == 200
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [
        ("/history?since=yesterday", 200, "not a date"),
        ("/history?since=2027-02-01&until=2027-01-01", 200, "Swap"),
        ("/history?since=0001-01-01&until=9999-12-31", 200, "00001"),
        ("/history?sample=%25", 200, "No results match"),
        ("/history?sample=%00'", 200, "No results match"),
        ("/history?station=intake-1", 200, "00001"),
        ("/history?decision=good", 200, "not a decision"),
        ("/history.pdf", 404, "csv or xlsx"),
        ("/lots.csv", 200, "decision"),
        ("/summaries?since=0001-01-01&until=9999-12-31&by=shift", 200, "Download CSV"),
        ("/stations/north-mill/intake-1?span=year", 200, "Protein trend"),
        ("/certificates/north-mill/1", 404, "no such certificate"),
        ("/history?older_than=x", 404, "incomplete"),
        ("/history.csv?until=x", 400, "not a date"),
        ("/history.csv?spectra=1&sample=0001", 200, "00001"),
        ("/results/" + "9" * 30, 404, "incomplete"),
        ("/results/2", 404, "no such result"),
        ("/results/1", 200, "not received"),
        ("/stations/a/b", 404, "not heard from"),
        ("/live/station?site=a", 200, "gone"),
    ],
)
def test_odd_addresses_get_a_plain_answer(plain, path, status, text):
    answer = plain.get(path)
    assert answer.status_code == status
    assert text in answer.text


def test_behind_a_proxy_everything_needs_an_account(broker, new_hub, command):
    hub = new_hub(broker.url, "--behind-tls-proxy", "--hostname", "hub.example")
    add_person(command, hub, "ada")
    hub.start().serving()
    headers = {"Host": "hub.example", "Origin": "https://hub.example", "X-Forwarded-For": "::1"}
    with httpx.Client(base_url=hub.url, headers=headers, trust_env=False, timeout=60) as client:
        forged = {"Cookie": f"nirmill_session={2**40}.{'0' * 64}"}
        for path in EVERYTHING:
            assert client.get(path, headers=forged).status_code == 401
        assert client.post(SCAN, json={}).status_code == 401
        assert client.get("/static/%2e%2e/app.py").status_code == 404
        signed_in = client.post(
            "/login?next=//other.example", data={"name": "ada", "password": PASSWORD}
        )
        assert signed_in.headers["Location"] == "/"
        cookie = signed_in.headers["Set-Cookie"]
        assert all(flag in cookie.lower() for flag in ("httponly", "secure", "samesite=lax"))
        assert client.get("/", headers={"Cookie": cookie.split(";")[0]}).status_code == 200
    assert PASSWORD not in hub.log.read_text()
