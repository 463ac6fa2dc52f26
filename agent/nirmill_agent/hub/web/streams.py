"""Responses that last: a page's live updates, and downloads."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Generator
from itertools import chain
from pathlib import Path

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.responses import StreamingResponse
from starlette.types import Message, Send

from nirmill_agent.records.tables import HUB_FILE

_POLL_S = 0.1
# Ages on a page move on although nothing was stored, and the browser learns that we are alive.
_REFRESH_S = 1.0
_LONGEST_REST_S = 0.4
_STALLED_S = 120.0


class Changes:
    """Tells whether the hub has committed anything."""

    def __init__(self, folder: Path) -> None:
        uri = f"{(folder / HUB_FILE).resolve().as_uri()}?mode=ro"
        self._database = sqlite3.connect(uri, uri=True)

    @property
    def version(self) -> int:
        return int(self._database.execute("PRAGMA data_version").fetchone()[0])


def live(changes: Changes, render: Callable[[], dict[str, str]]) -> StreamingResponse:
    """Server-sent events, each holding the parts of a page that differ from those sent last."""

    async def events() -> AsyncIterator[bytes]:
        sent: dict[str, str] = {}
        yield b"retry: 1000\n\n"
        while True:
            version, began = changes.version, time.monotonic()
            try:
                parts = await run_in_threadpool(render)
            except HTTPException:
                yield b"event: gone\ndata:\n\n"
                return
            changed = {name: html for name, html in parts.items() if sent.get(name) != html}
            sent = parts
            yield b"data: " + msgspec.json.encode(changed) + b"\n\n"
            # A page that is costly to render rests longer, which leaves room for the others.
            await asyncio.sleep(min(_POLL_S + 2 * (time.monotonic() - began), _LONGEST_REST_S))
            while changes.version == version and time.monotonic() < began + _REFRESH_S:
                await asyncio.sleep(_POLL_S)

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(events(), media_type="text/event-stream", headers=headers)


class Download(StreamingResponse):
    """Gives up on a stalled reader, whose open view would keep the database's log growing."""

    def __init__(self, chunks: Generator[bytes, None, None], filename: str) -> None:
        self._chunks = chunks
        # The first chunk is made at once, while a fault can still become an error page.
        super().__init__(
            chain([next(chunks)], chunks),
            media_type="text/csv",
            headers={"Content-Disposition": f'attachment; filename="{filename}"'},
        )

    async def stream_response(self, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            await asyncio.wait_for(send(message), _STALLED_S)

        try:
            await super().stream_response(send_in_time)
        finally:
            self._chunks.close()
