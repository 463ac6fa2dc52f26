"""What every public function does around its work: check arguments, and keep the notes."""

import difflib
import functools
import inspect
import textwrap
from collections.abc import Callable, Collection, Sequence
from typing import Any, ParamSpec, TypeVar, cast

import msgspec

from nirmill.api.outcome import Outcome
from nirmill_agent.model.operations import Names
from nirmill_drivers.audience import collecting_notes, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.keywords import Keyword, keywords_of

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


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
        call.__dict__["__signature__"] = signature
        return call

    return decorate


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
