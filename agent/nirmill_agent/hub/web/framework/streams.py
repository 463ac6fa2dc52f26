"""A page's live updates, as server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.responses import StreamingResponse

from nirmill_agent.hub.store.database import Store
from nirmill_drivers.errors import NirmillError

_POLL_S = 0.1
# Ages on a page move on although nothing was stored, and the browser learns that we are alive.
_REFRESH_S = 1.0
_LONGEST_REST_S = 0.4


class Changes:
    """Tells whether the hub has stored anything. All streams share one query."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._version = 0
        self._asked = 0.0

    async def version(self) -> int:
        if time.monotonic() - self._asked >= _POLL_S / 2:
            self._asked = time.monotonic()
            self._version = await run_in_threadpool(self._store.version)
        return self._version


def live(changes: Changes | None, render: Callable[[], dict[str, str]]) -> StreamingResponse:
    """Each event holds the parts that differ from those sent last; its id is the hub's time.

    Without ``changes``, the parts are rendered only once a second.
    """

    async def events() -> AsyncIterator[bytes]:
        yield b"retry: 1000\n\n"
        try:
            async for parts in _changed_parts(changes, render):
                yield b"id: %d\ndata: %b\n\n" % (time.time(), msgspec.json.encode(parts))
        except HTTPException:
            yield b"event: gone\ndata:\n\n"
        except NirmillError:
            # Without its database the hub has no news. The browser marks the page, and asks again.
            return

    headers = {"X-Accel-Buffering": "no"}
    return StreamingResponse(events(), media_type="text/event-stream", headers=headers)


async def _changed_parts(
    changes: Changes | None, render: Callable[[], dict[str, str]]
) -> AsyncIterator[dict[str, str]]:
    async def version() -> int:
        return await changes.version() if changes else 0

    sent: dict[str, str] = {}
    while True:
        seen, began = await version(), time.monotonic()
        parts = await run_in_threadpool(render)
        yield {name: html for name, html in parts.items() if sent.get(name) != html}
        sent = parts
        # A page that is costly to render rests longer, which leaves room for the others.
        await asyncio.sleep(min(_POLL_S + 2 * (time.monotonic() - began), _LONGEST_REST_S))
        while time.monotonic() < began + _REFRESH_S and await version() == seen:
            await asyncio.sleep(_POLL_S)
