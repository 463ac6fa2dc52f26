"""A mock of other brokers' documented limits: a filter of MQTT packets in front of Mosquitto.

It follows HiveMQ's source and the documentation of AWS IoT Core, and has met neither.
"""

import time
from collections import deque
from contextlib import suppress

from tests.support.mosquitto import Relay

CONNECT, PUBLISH, SUBSCRIBE = 1, 3, 8
NOT_AUTHORIZED, QUOTA_EXCEEDED, BAD_CLIENT_ID = b"\x87", b"\x97", b"\x85"


def packets(stream):
    """Yield each packet as its fixed header and the rest."""
    with stream.makefile("rb") as file:
        while len(head := file.read(2)) == 2:
            while head[-1] & 0x80:
                head += file.read(1)
            size = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(head[1:]))
            yield head, file.read(size)


def text(body, at):
    end = at + 2 + int.from_bytes(body[at : at + 2])
    return body[at + 2 : end].decode(), end


class StrictBroker(Relay):
    """Speaks MQTT 5. Each limit is off unless it is given.

    A ``forbidden`` part of a topic ends the connection, after a refusal if it ``says_why``.
    Beyond ``per_s``, a message is refused if it ``says_why``, and otherwise discarded.
    """

    def __init__(self, port, forbidden=None, says_why=True, per_s=None, is_aws=False, **more):
        super().__init__(port)
        self.forbidden, self.says_why, self.per_s, self.is_aws = forbidden, says_why, per_s, is_aws
        self.client_ids, self.delay_s = more.get("client_ids"), more.get("delay_s", 0)
        self.greetings, self.over_rate = [], 0
        self._filters = {}

    def _carry(self, source, sink):
        with suppress(OSError):
            is_from_client = source.getsockname()[1] == self.port
            (self._from_client if is_from_client else self._from_broker)(source, sink)
        self._end(sink)
        self._end(source)

    def _from_broker(self, broker, client):
        for head, body in packets(broker):
            is_retained = head[0] >> 4 == PUBLISH and head[0] & 1
            if not (self.is_aws and is_retained and text(body, 0)[0] not in self._filters[client]):
                client.sendall(head + body)

    def _from_client(self, client, broker):
        recent, filters = deque(), self._filters.setdefault(client, set())
        for head, body in packets(client):
            kind = head[0] >> 4
            if kind == CONNECT:
                self.greetings.append(body)
                time.sleep(self.delay_s)
                if self.client_ids and text(body, 11 + body[10])[0] not in self.client_ids:
                    return client.sendall(b"\x20\x03\x00" + BAD_CLIENT_ID + b"\x00")
            elif kind == SUBSCRIBE:
                at, asked = 3 + body[2], []
                while at < len(body):
                    topic_filter, end = text(body, at)
                    at, asked = end + 1, [*asked, topic_filter]
                filters.update(asked)
                if self.is_aws and len(asked) > 8:
                    return None
            elif kind == PUBLISH:
                topic, at = text(body, 0)
                answer = b"\x40\x03" + body[at : at + 2]
                if self.forbidden and self.forbidden in topic:
                    if self.says_why:
                        client.sendall(
                            answer + NOT_AUTHORIZED + b"\xe0\x02" + NOT_AUTHORIZED + b"\0"
                        )
                    return None
                while recent and time.monotonic() - recent[0] > 1:
                    recent.popleft()
                if self.per_s and len(recent) >= self.per_s:
                    self.over_rate += 1
                    client.sendall(answer + QUOTA_EXCEEDED if self.says_why else b"")
                    continue
                recent.append(time.monotonic())
            broker.sendall(head + body)
        return None
