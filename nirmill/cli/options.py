"""Arguments that several commands share, and groups of options that they take as one object."""

import functools
import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from nirmill.cli.main import TERMINAL
from nirmill_drivers.keywords import Keyword, keywords_of

CommandFunction = Callable[..., None]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="A nirmill model file.")]
Data = Annotated[list[Path], typer.Argument(metavar="DATA...", help="Files or folders of spectra.")]
#: Keywords for a function of the Python interface.
Keywords = dict[str, Any]


def option_group(
    name: str, options: Mapping[str, inspect.Parameter], build: Callable[..., object]
) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that shows ``options`` in place of a command's parameter ``name``.

    The command receives what ``build`` makes of their values.
    """

    def decorate(command: CommandFunction) -> CommandFunction:
        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for own in inspect.signature(command).parameters.values()
            for parameter in (options.values() if own.name == name else [own])
        ]

        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            built = build(**{key: arguments.pop(key) for key in options})
            command(**{name: built}, **arguments)

        run.__dict__["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def with_options(*groups: type) -> Callable[[CommandFunction], CommandFunction]:
    """Replace a command's ``options: Keywords`` with a flag for each that ``groups`` declare."""
    keywords = sorted(keywords_of(*groups).items(), key=lambda it: it[1].is_for_studies)
    flags = {name: _flag(name, it) for name, it in keywords}
    return option_group("options", flags, dict)


def _flag(name: str, keyword: Keyword) -> Parameter:
    flag = typer.Option(
        *filter(None, [TERMINAL.spell(name, None), keyword.short_flag]),
        help=keyword.help + " Repeatable." * keyword.is_repeatable,
        metavar=keyword.metavar or "|".join(keyword.choices) or None,
    )
    kind = list[str] if keyword.is_repeatable else _plain_type(keyword.type)
    default = None if keyword.is_repeatable else keyword.default
    return Parameter(
        name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind | None, flag]
    )


def _plain_type(annotation: Any) -> Any:
    """Return the one type to parse a flag as. The function that gets it checks its bounds."""
    if not (members := get_args(annotation)):
        return annotation
    return str if str in members else _plain_type(members[0])
