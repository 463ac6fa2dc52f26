"""What every public function does around its work: check arguments, and keep the notes."""

import difflib
import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import Field, fields
from typing import Annotated, Any, ParamSpec, TypeAlias, TypeVar

import msgspec

from nirmill.api.outcome import Outcome
from nirmill_drivers.audience import collecting_notes, option
from nirmill_drivers.errors import InputError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Seed: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**31)]

# These hold files, tables or models, and are checked where they are opened.
_OPENED_LATER = {"self", "data", "test", "to", "from_", "lab", "model", "against", "path"}


def as_list(names: str | list[str] | None) -> list[str]:
    """One name stands for a list of one."""
    return [names] if isinstance(names, str) else names or []


def option_fields(group: type) -> dict[str, Field[Any]]:
    """Return the fields of a dataclass that users may set: those with a help text."""
    return {field.name: field for field in fields(group) if "help" in field.metadata}


def options_of(group: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the options that belong to the dataclass ``group``."""
    return {name: options[name] for name in option_fields(group) if name in options}


def public(*groups: type) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Check a function's arguments against its annotations, and raise only our own errors.

    Its ``**options`` may be the `option_fields` of ``groups``.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        signature = inspect.signature(function)
        types = {
            name: parameter.annotation
            for name, parameter in signature.parameters.items()
            if parameter.kind is not parameter.VAR_KEYWORD
        }
        types |= {name: it.type for group in groups for name, it in option_fields(group).items()}

        @functools.wraps(function)
        def call(*values: Any, **keywords: Any) -> Result:
            _require_known(function.__name__, keywords, types)
            try:
                bound = signature.bind(*values, **keywords)
            except TypeError as error:
                raise InputError(f"{function.__name__}(): {error}") from None
            given = bound.arguments | bound.arguments.pop("options", {})
            given.pop("options", None)
            checked = {name: _checked(name, value, types[name]) for name, value in given.items()}
            try:
                with collecting_notes() as notes:
                    result: Result = function(**checked)  # type: ignore[arg-type, call-arg]
            except BrokenPipeError:
                raise
            except OSError as error:
                raise InputError(str(error)) from error
            if isinstance(result, Outcome):
                result.notes = notes
            return result

        return call

    return decorate


def _require_known(function: str, keywords: Collection[str], known: Collection[str]) -> None:
    for name in keywords:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            remedy = f"did you mean '{close[0]}'?" if close else "help() lists the options"
            raise InputError(f"{function}() has no option '{name}'; {remedy}")


def _checked(name: str, value: object, annotation: Any) -> object:
    if name in _OPENED_LATER:
        return value
    try:
        # The numbers and arrays of NumPy and pandas stand for the plain ones.
        plain = msgspec.to_builtins(value, enc_hook=lambda each: each.tolist())
        return msgspec.convert(plain, annotation)
    except AttributeError:
        raise InputError(f"{option(name)} cannot take a {type(value).__name__}") from None
    except msgspec.ValidationError as error:
        problem = str(error).replace("`", "").replace("array", "list").replace("null", "None")
        raise InputError(f"{option(name, value):.80}: {problem}") from None
