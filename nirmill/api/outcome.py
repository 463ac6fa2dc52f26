"""What the public functions return: a table, the notes made on the way, and perhaps a report."""

import html
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nirmill_agent.csv_table import Cell
from nirmill_agent.files import require_writable
from nirmill_drivers.errors import InputError
from nirmill_drivers.plugins import load

if TYPE_CHECKING:
    import pandas

#: Makes a whole HTML page, given the name of the model's file.
ReportMaker = Callable[[str], str]


def report_destination(path: Path) -> Path:
    """Check where a report is to be written. Commands do so before their work."""
    if path.suffix.lower() != ".html":
        raise InputError("report_suffix", "{path}: a report's name must end in .html", path=path)
    require_writable(path)
    return path


class Outcome:
    """A function's answer. In a notebook it shows its notes, and its report or else its table.

    Attributes
    ----------
    header, rows : the table that the command prints, as plain lists
    notes : what the command says on standard error, such as which rows were left out
    """

    #: What the report may do inside a notebook's frame.
    _SANDBOX = ""

    def __init__(self, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
        self.header = list(header)
        self.rows = [list(row) for row in rows]
        self.notes: list[str] = []

    @property
    def table(self) -> "pandas.DataFrame":
        """The table that the command prints. Its ``attrs["notes"]`` are the notes."""
        rows = [[float("nan") if cell is None else cell for cell in row] for row in self.rows]
        table: pandas.DataFrame = load("pandas:DataFrame", "training")(rows, columns=self.header)
        table.attrs["notes"] = self.notes
        return table

    @property
    def report(self) -> str | None:
        """The report as a whole HTML page, if there is one."""
        return None

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.rows)} rows of {', '.join(self.header)}>"

    def _repr_html_(self) -> str:
        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes)
        if (report := self.report) is None:
            return f"<ul>{notes}</ul>{self.table.to_html(index=False, na_rep='')}"
        # In a frame, the report's style cannot reach the notebook's own page.
        frame = (
            f'sandbox="{self._SANDBOX}" title="Report" '
            'style="width: 100%; height: 45rem; background: white"'
        )
        return f'<ul>{notes}</ul><iframe {frame} srcdoc="{html.escape(report)}"></iframe>'
