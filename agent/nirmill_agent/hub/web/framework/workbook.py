"""A table as an Excel file."""

import math
import tempfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from nirmill_agent.csv_table import Cell
from nirmill_agent.records.export import Table
from nirmill_drivers.errors import InputError

# A workbook cannot be sent before it is complete, so its size is limited.
MAX_WORKBOOK_ROWS = 100_000
_MAX_WORKBOOK_CELLS = 6_000_000
_MAX_WORKBOOK_COLUMNS = 16_384
_CHUNK_BYTES = 1 << 20


def write_workbook(table: Table) -> Iterator[bytes]:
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
        options = {"constant_memory": True, "tmpdir": folder}
        with xlsxwriter.Workbook(
            file, options | {"default_date_format": "yyyy-mm-dd hh:mm:ss"}
        ) as book:
            sheet = book.add_worksheet()
            sheet.freeze_panes(1, 0)
            sheet.set_column(0, len(table.header) - 1, 18)
            for column, name in enumerate(table.header):
                _write(sheet, (0, column), name)
            for number, row in enumerate(table.rows, 1):
                if number > most_rows:
                    raise too_many_rows(most_rows)
                for column, cell in enumerate(row):
                    _write(sheet, (number, column), cell, table.header[column])
        with file.open("rb") as written:
            yield from iter(lambda: written.read(_CHUNK_BYTES), b"")


def too_many_rows(most_rows: int) -> InputError:
    return InputError(
        "too_many_rows",
        "an Excel file of this table holds at most {most_rows:,} rows; "
        "choose fewer days, or download CSV",
        most_rows=most_rows,
    )


def _write(sheet: Any, place: tuple[int, int], cell: Cell, heading: str = "") -> None:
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
