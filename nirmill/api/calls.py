"""What all public functions share: the checks of their arguments, and the form of their answers."""

import difflib
import functools
import html
import inspect
import os
import textwrap
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar, cast

import msgspec

from nirmill_agent.csv_table import Cell
from nirmill_agent.files import replacing, require_writable
from nirmill_agent.model.operations import Names
from nirmill_drivers.audience import collecting_notes, note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.keywords import Keyword, keywords_of
from nirmill_drivers.plugins import load

if TYPE_CHECKING:
    import pandas
FilePath: TypeAlias = str | os.PathLike[str]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def report_destination(path: Path) -> Path:
    """Check where a report is to be written. Commands do so before their work."""
    if path.suffix.lower() != ".html":
        raise InputError("report_suffix", "{path}: a report's name must end in .html", path=path)
    require_writable(path)
    return path


def public(*groups: type) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Give a function the options that ``groups`` declare, check them, and raise only our errors.

    Its other arguments are files, tables or models, and are checked where they are opened.
    """
    declared = keywords_of(*groups)

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        own = inspect.signature(function)
        named = {name: it for name, it in own.parameters.items() if it.kind is not it.VAR_KEYWORD}
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=it.default)
            for name, it in declared.items()
            if name not in named
        ]
        signature = own.replace(parameters=[*named.values(), *added])

        @functools.wraps(function)
        def call(*values: Any, **keywords: Any) -> Result:
            _require_known(function.__name__, keywords, signature.parameters)
            try:
                given = signature.bind(*values, **keywords).arguments
            except TypeError as error:
                raise InputError(
                    "bad_call", "{name}(): {error}", name=function.__name__, error=error
                ) from None
            checked = {
                name: _checked(name, value, declared[name]) if name in declared else value
                for name, value in given.items()
                if value is not None or name not in declared
            }
            try:
                with collecting_notes() as notes:
                    result: Result = function(**checked)  # type: ignore[arg-type, call-arg]
            except BrokenPipeError:
                raise
            except OSError as error:
                raise InputError(error) from error
            if isinstance(result, Outcome):
                result.notes = notes
            return result

        helps = "".join(
            f"{name}\n{textwrap.indent(textwrap.fill(it.help, 90), '    ')}\n"
            for name, it in declared.items()
        )
        section = f"Other Parameters\n----------------\n{helps}\n" * bool(declared)
        call.__doc__ = (inspect.getdoc(function) or "").replace(
            "Examples\n", f"{section}Examples\n"
        )
        # So that help() and the commands see the declared options.
        call.__dict__["__signature__"] = signature
        return call

    return decorate


def as_path(path: object, wanted: str = "a file's name") -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            "not_a_path",
            "{wanted} is needed here, not a {name}",
            wanted=wanted,
            name=type(path).__name__,
        )
    if "\0" in (name := os.fsdecode(path)) or not name:
        raise InputError("not_a_file_name", "{name!r} is not the name of a file", name=name)
    return Path(name).expanduser()


def _require_known(function: str, keywords: Collection[str], known: Collection[str]) -> None:
    for name in keywords:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            remedy = f"did you mean '{close[0]}'?" if close else "help() lists the options"
            raise InputError(
                "no_such_option",
                "{function}() has no option '{name}'; {remedy}",
                function=function,
                name=name,
                remedy=remedy,
            )


def _checked(name: str, value: object, keyword: Keyword) -> object:
    annotation, several = keyword.type, keyword.is_repeatable and isinstance(value, list | tuple)
    items = cast(Sequence[object], value) if several else [value]
    if keyword.takes_estimators and any(hasattr(it, "fit") for it in items):
        return tuple(items) if keyword.is_repeatable else value
    try:
        # The numbers and arrays of NumPy and pandas stand for the plain ones.
        plain = msgspec.to_builtins(value, enc_hook=lambda each: each.tolist())
        is_one_name = annotation == Names and isinstance(plain, str)
        return msgspec.convert([plain] if is_one_name else plain, annotation)
    except AttributeError:
        raise InputError(
            "bad_option_type",
            "{option} cannot take a {name}",
            option=option(name),
            name=type(value).__name__,
        ) from None
    except msgspec.ValidationError as error:
        problem = str(error).replace("`", "").replace("array", "list").replace("null", "None")
        raise InputError(
            "bad_option_value",
            "{option:.80}: {problem}",
            option=option(name, value),
            problem=problem,
        ) from None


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
        table = data_frame(rows, self.header)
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


class Reported(Outcome):
    """An outcome whose report is made when it is asked for, and can be saved."""

    def __init__(
        self,
        header: Sequence[str],
        rows: Iterable[Sequence[Cell]],
        make_report: Callable[[], str] | None,
    ) -> None:
        super().__init__(header, rows)
        self._make_report = make_report

    @property
    def report(self) -> str | None:
        """The plots or control charts as a whole HTML page, if there are any."""
        return self._make_report() if self._make_report else None

    @public()
    def save(self, path: FilePath) -> Path:
        """Write the report to ``path``, which ends in ``.html``.

        Examples
        --------
        >>> nirmill.explore("scans.csv").save("scans.html")
        >>> nirmill.validate("protein.onnx", "scans.csv").save("protein.validation.html")
        """
        file = report_destination(as_path(path))
        if (report := self.report) is None:
            raise InputError(
                "no_control_chart", "only a model that predicts lab values has a control chart"
            )
        with replacing(file) as scratch:
            scratch.write_text(report, encoding="utf-8", errors="replace")
        note(f"Wrote {file}.")
        return file


def data_frame(cells: object, columns: Sequence[str] | None = None) -> "pandas.DataFrame":
    """Import pandas only when a table is asked for, since the base install lacks it."""
    return cast("pandas.DataFrame", load("pandas:DataFrame", "training")(cells, columns=columns))
