"""Posts lots, results and alarms to a receiver, signed, and reads its answer."""

import hashlib
import hmac
import secrets
import time
from contextlib import suppress
from typing import Any

import msgspec
import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from nirmill_agent.hub.alerts.config import Feed, Webhook
from nirmill_agent.hub.alerts.serving import (
    BATCH,
    DeliveryError,
    RefusedError,
    Sender,
    UnavailableError,
)
from nirmill_agent.hub.api.items import item
from nirmill_agent.hub.store import outbox, stations
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.outbox import STOPPED, Letter, Progress
from nirmill_agent.mqtt.settings import trusting
from nirmill_agent.protocol.wire import Stream, encode
from nirmill_agent.records.rows import Search
from nirmill_drivers.problems import Problem

# To connect, and then for the status. Standard Webhooks allows a receiver 15 to 30 s.
_TIMEOUTS_S = (10, 30)
_POLL_S = 0.2
_LONGEST_WAIT_S = 86_400
# An older record goes out marked as replayed, so that a backlog cannot pass for the present load.
_LIVE_S = 60
_GONE = 410
#: These statuses find fault with the message itself.
_REFUSING = {400, 406, 409, 412, 413, 415, 422}
#: These say that no message would get through just now.
_UNAVAILABLE = {401, 407, 408, _GONE, 429, 502, 503, 504}
#: The types of message in each feed, with the stream and the search that find their records.
_TYPES: dict[Feed, dict[str, tuple[Stream, Search]]] = {
    "results": {"result": ("results", Search())},
    "lots": {"lot": ("lots", Search())},
    "alarms": {
        "alarm": ("events", Search(kind="alarm")),
        "cleared": ("events", Search(kind="cleared")),
    },
}


class _Content(msgspec.Struct):
    """``happened`` is the Unix time of the record, by the hub's clock."""

    id: str
    type: str
    data: dict[str, Any]
    happened: float


class WebhookSender(Sender):
    patience = 7

    def __init__(self, webhook: Webhook) -> None:
        super().__init__(webhook, _POLL_S)
        self._webhook = webhook
        self._types = {name: of for feed in webhook.send for name, of in _TYPES[feed].items()}
        self._session = requests.Session()
        if webhook.ca_file:
            self._session.mount("https://", adapter := HTTPAdapter())
            adapter.init_poolmanager(1, 1, ssl_context=trusting(webhook.ca_file))

    def tests(self) -> list[Letter]:
        return [self._letter(None, "test", _Content(secrets.token_hex(16), "test", {}, 0))]

    def compose(self, view: View, progress: Progress) -> tuple[Progress, list[Letter]]:
        # During a long outage the outbox stays small, and further records wait in their tables.
        is_full = len(outbox.waiting(view, self.label, "", BATCH)) == BATCH
        changes = [] if is_full else self.news(view, self._types, progress.position, BATCH)
        if not changes:
            return progress, []
        fleet, letters = stations.states(view), []
        # A damaged record comes again when it has been mended.
        for name, row in ((name, row) for _, name, row in changes if row):
            data = item(self._types[name][0], row)
            content = _Content(_message_id(name, data), name, data, stations.hub_time(fleet, data))
            letters.append(self._letter(data["site"], _subject(name, data), content))
        return Progress(changes[-1][0], None), letters

    def send(self, letter: Letter) -> None:
        content = msgspec.json.decode(letter.content, type=_Content)
        if content.data and time.time() - content.happened > _LIVE_S:
            content.data["replayed"] = True
        body = encode({"id": content.id, "type": content.type, "data": content.data})
        sent = str(int(time.time()))
        signature = hmac.new(self._webhook.secret.encode(), f"{sent}.".encode() + body, "sha256")
        headers = {
            "Content-Type": "application/json",
            "Nirmill-Id": content.id,
            "Nirmill-Timestamp": sent,
            "Nirmill-Signature": f"sha256={signature.hexdigest()}",
        }
        try:
            # A redirect would let the receiver name another address.
            with self._session.post(
                self._webhook.url,
                body,
                headers=headers,
                timeout=_TIMEOUTS_S,
                allow_redirects=False,
                stream=True,
                verify=self._webhook.ca_file or True,
            ) as answer:
                # A body is never waited for. Without one, the connection can be used again.
                if answer.raw.length_remaining == 0:
                    answer.raw.drain_conn()
        except requests.exceptions.SSLError:
            raise UnavailableError(
                "receiver_not_trusted", "its certificate is not trusted; check ca_file"
            ) from None
        except requests.RequestException as error:
            raise UnavailableError(
                "receiver_silent",
                "the receiver does not answer ({cause})",
                cause=type(error).__name__,
            ) from None
        if not 200 <= answer.status_code < 300:
            raise _error_of(answer)

    def _letter(self, site: str | None, subject: str, content: _Content) -> Letter:
        return Letter(self.label, "", site, subject, encode(content).decode(), time.time())


def _error_of(answer: requests.Response) -> DeliveryError:
    status = answer.status_code
    said = Problem("receiver_status", "the receiver answers with status {status}", status=status)
    wait_s = STOPPED if status == _GONE else 0.0
    with suppress(InvalidHeader, ValueError, OverflowError):
        asked_s = Retry().parse_retry_after(answer.headers.get("Retry-After", ""))
        wait_s = wait_s or min(asked_s, _LONGEST_WAIT_S)
    if wait_s or status in _UNAVAILABLE:
        (error := UnavailableError(said)).wait_s = wait_s
        return error
    return RefusedError(said) if status in _REFUSING else DeliveryError(said)


def _subject(name: str, data: Any) -> str:
    which = data.get("sample") or data.get("code") or "without id"
    number = f", seq {data['seq']}" if "seq" in data else ""
    number += f", revision {data['revision']}" if data.get("revision", 1) > 1 else ""
    return f"{name} {which} at {data['site']}/{data['station']}{number}"


def _message_id(name: str, data: Any) -> str:
    """It is the same for every repeat of a message, also from a hub that was restored."""
    parts = [name, data["site"], data["station"], data["id"], data.get("revision")]
    return hashlib.sha256(encode(parts)).hexdigest()[:32]
