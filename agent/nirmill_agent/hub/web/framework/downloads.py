"""Sends a table as a CSV or Excel file, for as long as its reader may see it."""

import asyncio
import logging
import math
import tempfile
from collections.abc import Callable, Generator, Iterator
from datetime import datetime
from itertools import chain, islice
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Send

from nirmill_agent.csv_table import Cell, csv_lines
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.web.framework.visit import Visit, or_404
from nirmill_agent.records.export import Table
from nirmill_drivers.errors import InputError, NirmillError
from nirmill_drivers.problems import Problem

log = logging.getLogger(__name__)

_MEDIA_TYPES = {
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
_CHUNK_ROWS = 500
_STALLED_S = 120.0
# A workbook cannot be sent before it is complete, so its size is limited.
MAX_WORKBOOK_ROWS = 100_000
_MAX_WORKBOOK_CELLS = 6_000_000
_MAX_WORKBOOK_COLUMNS = 16_384
_CHUNK_BYTES = 1 << 20


def download(visit: Visit, name: str, tabulate: Callable[[View], Table]) -> Response:
    """Send the table in the ``format`` that the address names."""
    suffix, writers = visit.params["format"], {"csv": _csv, "xlsx": _workbook}
    unknown = Problem("no_such_download", "A download is {formats}.", formats=" or ".join(writers))
    write = or_404(writers.get(suffix), unknown)

    def chunks() -> Generator[bytes, None, None]:
        with visit.reading() as view:
            for chunk in write(tabulate(view)):
                if not visit.is_still_allowed():
                    raise HTTPException(401, Problem("sign_in_first", "Sign in first."))
                yield chunk

    return _Download(chunks(), f"{name}.{suffix}", _MEDIA_TYPES[suffix])


class _Download(StreamingResponse):
    """Gives up on a stalled reader, whose open snapshot would keep the database's log growing."""

    def __init__(
        self, chunks: Generator[bytes, None, None], filename: str, media_type: str
    ) -> None:
        self._chunks = chunks
        headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
        # The first chunk is made at once, while a fault can still become an error page.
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


def _csv(table: Table) -> Iterator[bytes]:
    # Spreadsheets take a file for UTF-8 only if it starts with this mark.
    lines = csv_lines(*table)
    yield f"\ufeff{next(lines)}".encode()
    while chunk := "".join(islice(lines, _CHUNK_ROWS)):
        yield chunk.encode()


def _workbook(table: Table) -> Iterator[bytes]:
    """Text stays text: 00417 keeps its zeros, and nothing becomes a formula or a link."""
    import xlsxwriter

    most_rows = min(_MAX_WORKBOOK_CELLS // len(table.header), MAX_WORKBOOK_ROWS)
    if len(table.header) > _MAX_WORKBOOK_COLUMNS:
        raise InputError(
            "too_many_columns",
            "Excel holds {max_workbook_columns:,} columns; download CSV instead",
            max_workbook_columns=_MAX_WORKBOOK_COLUMNS,
        )
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "table.xlsx")
        options = {
            "constant_memory": True,
            "tmpdir": folder,
            "default_date_format": "yyyy-mm-dd hh:mm:ss",
        }
        with xlsxwriter.Workbook(file, options) as book:
            sheet = book.add_worksheet()
            sheet.freeze_panes(1, 0)
            sheet.set_column(0, len(table.header) - 1, 18)
            for column, name in enumerate(table.header):
                _write_cell(sheet, (0, column), name)
            for number, row in enumerate(table.rows, 1):
                if number > most_rows:
                    raise too_many_rows(most_rows)
                for column, cell in enumerate(row):
                    _write_cell(sheet, (number, column), cell, table.header[column])
        with file.open("rb") as written:
            yield from iter(lambda: written.read(_CHUNK_BYTES), b"")


def too_many_rows(most_rows: int) -> InputError:
    return InputError(
        "too_many_rows",
        "an Excel file of this table holds at most {most_rows:,} rows; "
        "choose fewer days, or download CSV",
        most_rows=most_rows,
    )


def _write_cell(sheet: Any, place: tuple[int, int], cell: Cell, heading: str = "") -> None:
    if not isinstance(cell, str):
        if cell is not None and math.isfinite(cell):
            sheet.write_number(*place, cell)
    elif heading == "local_time":
        # Excel knows no time zones.
        sheet.write_datetime(*place, datetime.fromisoformat(cell).replace(tzinfo=None))
    elif cell.startswith("<r>"):
        # The library would take this for ready-made XML. In pieces, it is escaped.
        sheet.write_rich_string(*place, cell[0], cell[1], cell[2:])
    else:
        sheet.write_string(*place, cell)
