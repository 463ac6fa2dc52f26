"""Posts lots, results and alarms to a receiver: signed, in order, and until it takes them."""

import hashlib
import heapq
import hmac
import secrets
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import requests

from nirmill_agent.hub.alerts.config import Feed, Webhook
from nirmill_agent.hub.alerts.serving import DeliveryError, Sender
from nirmill_agent.hub.api.items import item
from nirmill_agent.hub.store.database import Store, View
from nirmill_agent.hub.store.outlets import Progress
from nirmill_agent.hub.store.records import search
from nirmill_agent.protocol.wire import Stream, encode, parse_time
from nirmill_agent.records.rows import Row
from nirmill_agent.records.search import Search

_TIMEOUT_S = 10
_POLL_S = 0.2
_CHUNK = 100
# An older record goes out marked as replayed, so that a backlog cannot pass for the present load.
_LIVE_S = 60
#: The types of message in each feed, with the stream and the search that find their records.
_TYPES: dict[Feed, dict[str, tuple[Stream, Search]]] = {
    "results": {"result": ("results", Search())},
    "lots": {"lot": ("lots", Search())},
    "alarms": {
        "alarm": ("events", Search(kind="alarm")),
        "cleared": ("events", Search(kind="cleared")),
    },
}


class WebhookSender(Sender):
    def __init__(self, webhook: Webhook) -> None:
        super().__init__(webhook, _POLL_S)
        self._webhook = webhook
        self._types = {name: of for feed in webhook.send for name, of in _TYPES[feed].items()}
        self._session = requests.Session()
        #: Spares the next round the records that are not for this receiver.
        self._done_to = 0

    def send_test(self) -> None:
        self._post("test", secrets.token_hex(16), {})

    def advance(self, store: Store, progress: Progress) -> Iterator[Progress]:
        position = max(progress.position, self._done_to)
        while True:
            with store.reading(self._webhook.sites) as view:
                end = search.last_position(view)
                due = self._due(view, position) if end > position else []
            for position, name, row in due:
                # A damaged record comes again when it has been mended.
                if row:
                    data = item(self._types[name][0], row)
                    data["replayed"] |= time.time() - parse_time(data["time"]).timestamp() > _LIVE_S
                    self._post(name, _message_id(name, data), data)
                yield Progress(position, None)
            if len(due) < _CHUNK:
                self._done_to = end
                return

    def _due(self, view: View, after: int) -> list[tuple[int, str, Row | None]]:
        feeds = [
            [(at, name, row) for at, row in search.changes(view, stream, wanted, after, _CHUNK)]
            for name, (stream, wanted) in self._types.items()
        ]
        return list(islice(heapq.merge(*feeds), _CHUNK))

    def _post(self, name: str, message_id: str, data: Any) -> None:
        body = encode({"id": message_id, "type": name, "data": data})
        sent = str(int(time.time()))
        signature = hmac.new(self._webhook.secret.encode(), f"{sent}.".encode() + body, "sha256")
        headers = {
            "Content-Type": "application/json",
            "Nirmill-Id": message_id,
            "Nirmill-Timestamp": sent,
            "Nirmill-Signature": f"sha256={signature.hexdigest()}",
        }
        try:
            # A redirect would let the receiver name another address.
            with self._session.post(
                self._webhook.url,
                body,
                headers=headers,
                timeout=_TIMEOUT_S,
                allow_redirects=False,
                stream=True,
                verify=self._webhook.ca_file or True,
            ) as answer:
                # Reading a short answer to its end keeps the connection for the next message.
                next(answer.iter_content(1 << 16), None)
        except requests.exceptions.SSLError:
            raise DeliveryError("its certificate is not trusted; check ca_file") from None
        except requests.RequestException as error:
            raise DeliveryError(f"the receiver does not answer ({type(error).__name__})") from None
        if not 200 <= answer.status_code < 300:
            raise DeliveryError(f"the receiver answers with status {answer.status_code}")


def _message_id(name: str, data: Any) -> str:
    """The same for every repeat, also from a hub that was restored."""
    parts = [name, data["site"], data["station"], data["id"], data.get("revision")]
    return hashlib.sha256(encode(parts)).hexdigest()[:32]
