"""Sends a table as a CSV or Excel file, for as long as its reader may see it."""

import asyncio
import logging
from collections.abc import Callable, Generator, Iterator
from itertools import chain, islice

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Send

from nirmill_agent.csv_table import csv_lines
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.framework.workbook import write_workbook
from nirmill_agent.records.export import Table
from nirmill_drivers.errors import NirmillError
from nirmill_drivers.problems import Problem

log = logging.getLogger(__name__)

_CHUNK_ROWS = 500
_STALLED_S = 120.0


async def download(visit: Visit, name: str, tabulate: Callable[[View], Table]) -> Response:
    """Send the table in the ``format`` that the address names."""
    suffix = visit.params["format"]
    if suffix not in _FORMATS:
        raise HTTPException(
            404,
            Problem("no_such_download", "A download is {formats}.", formats=" or ".join(_FORMATS)),
        )
    write, media_type = _FORMATS[suffix]

    def chunks() -> Generator[bytes, None, None]:
        with visit.reading() as view:
            for chunk in write(tabulate(view)):
                if not visit.is_still_allowed():
                    raise HTTPException(401, Problem("sign_in_first", "Sign in first."))
                yield chunk

    # The first chunk is made now, while a fault can still become an error page.
    return await run_in_threadpool(_Download, chunks(), f"{name}.{suffix}", media_type)


def _csv(table: Table) -> Iterator[bytes]:
    # Spreadsheets take a file for UTF-8 only if it starts with this mark.
    lines = csv_lines(*table)
    yield f"\ufeff{next(lines)}".encode()
    while chunk := "".join(islice(lines, _CHUNK_ROWS)):
        yield chunk.encode()


_FORMATS = {
    "csv": (_csv, "text/csv"),
    "xlsx": (write_workbook, "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
}


class _Download(StreamingResponse):
    """Gives up on a stalled reader, whose open snapshot would keep the database's log growing."""

    def __init__(
        self, chunks: Generator[bytes, None, None], filename: str, media_type: str
    ) -> None:
        self._chunks = chunks
        headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
        super().__init__(chain([next(chunks)], chunks), media_type=media_type, headers=headers)

    async def stream_response(self, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            await asyncio.wait_for(send(message), _STALLED_S)

        try:
            await super().stream_response(send_in_time)
        except (HTTPException, NirmillError, TimeoutError) as error:
            # The response is left unfinished, so that the browser keeps no part of the file.
            log.warning("a download was cut off: %s", str(error) or "its reader has stalled")
        finally:
            self._chunks.close()
