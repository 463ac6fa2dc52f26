"""Lets a command take several options as one object."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

CommandFunction = Callable[..., None]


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
