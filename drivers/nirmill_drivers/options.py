"""Checks a table of settings against a dataclass, so that every fault names its key."""

import dataclasses
import difflib
import math
import types
import typing
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from nirmill_drivers.errors import InputError

_Settings = TypeVar("_Settings")
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}


class Between(NamedTuple):
    """Inclusive bounds on a number: ``Annotated[int, Between(1, 64)]``."""

    least: float
    most: float = math.inf


def parse_options(
    shape: type[_Settings], table: object, section: str, base_dir: Path = Path()
) -> _Settings:
    """Build the dataclass ``shape`` from the TOML table called ``section``.

    Fields may be bool, int, float, str, Path (relative to ``base_dir``), Literal, Enum, Any,
    ``X | None``, ``list[X]``, ``tuple[X, ...]``, ``dict[str, X]`` or further dataclasses.
    """
    table = _require(table, Mapping, section, "a table")
    fields = {field.name: field for field in dataclasses.fields(typing.cast(Any, shape))}
    for key in table:
        if key not in fields:
            close = difflib.get_close_matches(key, fields, n=1)
            remedy = f"did you mean '{close[0]}'?" if close else f"use {', '.join(fields)}"
            raise InputError(f"{_dotted(section, key)} is not a known key; {remedy}")
    for key, field in fields.items():
        if key not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f"{_dotted(section, key)} is missing; add it")
    kinds = typing.get_type_hints(shape, include_extras=True)
    values = {key: _parse(kinds[key], table[key], _dotted(section, key), base_dir) for key in table}
    try:
        return shape(**values)
    except InputError as error:
        raise InputError(f"{section}: {error}" if section else str(error)) from None


def _dotted(section: str, key: str) -> str:
    return f"{section}.{key}" if section else key


def _parse(kind: Any, value: Any, key: str, base_dir: Path) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        return _bounded(_parse(arguments[0], value, key, base_dir), arguments[1], key)
    if origin in (typing.Union, types.UnionType):
        return _parse(arguments[0], value, key, base_dir)
    if origin is Literal:
        return _chosen(value, arguments, key)
    if origin in (list, tuple):
        items = _require(value, list, key, "a list in [brackets]")
        return origin(_parse(arguments[0], item, key, base_dir) for item in items)
    if origin in (dict, Mapping):
        items = _require(value, Mapping, key, "a table").items()
        return {name: _parse(arguments[1], item, f"{key}.{name}", base_dir) for name, item in items}
    return _parse_single(kind, value, key, base_dir)


def _parse_single(kind: Any, value: Any, key: str, base_dir: Path) -> Any:
    if kind is Any:
        return value
    if kind is Path:
        if not _require(value, str, key, "a path in quotes") or "\0" in value:
            raise InputError(f"{key} must be a path, not {value!r}")
        return base_dir / Path(value).expanduser()
    if dataclasses.is_dataclass(kind):
        return parse_options(typing.cast(Any, kind), value, key, base_dir)
    if issubclass(kind, Enum):
        return kind(_chosen(value, tuple(member.value for member in kind), key))
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind or (kind is float and not math.isfinite(value)):
        raise InputError(f"{key} must be {_KINDS[kind]}, not {value!r}")
    return value


def _require(value: object, kind: type, key: str, described: str) -> Any:
    if not isinstance(value, kind):
        raise InputError(f"{key} must be {described}, not {value!r}")
    return value


def _chosen(value: object, choices: tuple[object, ...], key: str) -> object:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise InputError(f"{key} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def _bounded(value: float, bounds: Between, key: str) -> float:
    if not bounds.least <= value <= bounds.most:
        most = "" if math.isinf(bounds.most) else f" and at most {bounds.most:g}"
        raise InputError(f"{key} must be at least {bounds.least:g}{most}, not {value:g}")
    return value
