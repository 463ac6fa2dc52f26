"""A hub's pages as programs reach them, and lots as a station would send them."""

import html
import re
import time

import httpx
import pytest

from nirmill_agent.protocol.wire import timestamp
from tests.support.hub import ORIGIN, measurement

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

    def submit(self, path, files=None, **fields):
        """Return the text of the page to which the form leads."""
        return text_of(self.post(path, data=fields, files=files, follow_redirects=True))


def text_of(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def lot(number=1, protein=13.4, **changes):
    now = changes.get("time", timestamp())
    return ORIGIN | {
        "journal": "5f0c9a1e",
        "number": number,
        "time": now,
        "replayed": False,
        "id": f"lot-{number}",
        "revision": 1,
        "opened": now,
        "closed_by": "complete",
        "sample": f"T{number}",
        "product": "wheat",
        "simulated": False,
        "instrument": {"driver": "nirscan", "serial": "5510004"},
        "checked": {"9b1d22c4": "2026-09-14"},
        "status": "ok",
        "reasons": [],
        "values": {"protein": measurement(protein, moisture_basis=12)},
        "authenticity": {},
        "decision": "pass",
        "grade": "A",
        "possible_grades": ["A"],
        "bin": 4,
        "scans": [1, 2, 3],
        "flagged": [],
        "complete": True,
        "layered": False,
        "stream": None,
        "tags": {"supplier": "Acme", "ticket": "W-1041", "tonnes": "27.5"},
        **changes,
    }


@pytest.fixture
def time_zone():
    """Sets this process's time zone for one test."""
    with pytest.MonkeyPatch.context() as patch:
        yield lambda zone: (patch.setenv("TZ", zone), time.tzset())
    time.tzset()
