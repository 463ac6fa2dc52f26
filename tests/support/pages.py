"""A hub's pages as programs reach them, and lots as a station would send them."""

import html
import os
import re
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

import httpx
import pytest

from nirmill_agent.protocol.wire import timestamp
from tests.support import hub_records, postgresql
from tests.support.hub import Hub, measurement
from tests.support.mosquitto import Mosquitto, Subscriber

PASSWORD = "a long password"


class Visitor(httpx.Client):
    """Keeps cookies and sends the Origin, as a browser on the hub's own page does."""

    def __init__(self, hub, **options):
        headers = {"Origin": hub.url} | options.pop("headers", {})
        super().__init__(base_url=hub.url, headers=headers, trust_env=False, timeout=60, **options)

    def sign_in(self, name, password=PASSWORD):
        return self.post("/login", data={"name": name, "password": password})

    def read(self, path):
        return text_of(self.get(path).raise_for_status())

    def submit(self, path, /, files=None, **fields):
        """Return the text of the page to which the form leads."""
        return text_of(self.post(path, data=fields, files=files, follow_redirects=True))


def add_person(command, hub, name, role="viewer"):
    """Add an account with `PASSWORD`, through the ``command`` fixture."""
    with patch.dict(os.environ, NIRMILL_USER_PASSWORD=PASSWORD):
        command("user", "add", name, "--role", role, "--data-dir", hub.data)


def text_of(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def lot(number=1, protein=13.4, **changes):
    """A graded truck of three probes, scanned now."""
    graded = {"decision": "pass", "grade": "A", "possible_grades": ["A"], "bin": 4}
    return (
        hub_records.lot(number, (1, 2, 3), f"T{number}")
        | graded
        | {
            **dict.fromkeys(("time", "opened"), timestamp()),
            "instrument": {"driver": "nirscan", "serial": "5510004"},
            "checked": {"9b1d22c4": "2026-09-14"},
            "values": {"protein": measurement(protein, moisture_basis=12)},
            "tags": {"supplier": "Acme", "ticket": "W-1041", "tonnes": "27.5"},
            **changes,
        }
    )


@contextmanager
def served_hub(request, tmp_path_factory):
    """Yield a hub on the database that ``request.param`` names, and a sender of messages."""
    with ExitStack() as stack:
        options = ()
        if request.param == "postgresql":
            stack.enter_context(
                patch.dict(os.environ, NIRMILL_DATABASE_PASSWORD=postgresql.PASSWORD)
            )
            options = ("--database", request.getfixturevalue("postgresql").new_database())
        broker = stack.enter_context(Mosquitto(tmp_path_factory.mktemp("broker")))
        hub = stack.enter_context(Hub(tmp_path_factory.mktemp("hub"), broker.url, *options))
        subscriber = stack.enter_context(Subscriber(broker.url))
        yield hub.start().serving(), partial(send, subscriber)


def send(subscriber, message):
    subscriber.publish(hub_records.on_its_topic(message).topic, message)


@pytest.fixture
def time_zone():
    """Sets this process's time zone for one test."""
    with pytest.MonkeyPatch.context() as patch:
        yield lambda zone: (patch.setenv("TZ", zone), time.tzset())
    time.tzset()
