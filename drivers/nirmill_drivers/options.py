"""Converts a table of settings with msgspec, and words each fault for whoever edits the file.

msgspec's own messages leave out the keys of a mapping and let a dataclass ignore a misspelt key,
so tables are converted from the inside out, one key at a time.
"""

import difflib
import math
import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

_Settings = TypeVar("_Settings")
_KINDS: dict[type, str] = {
    inspect.BoolType: "true or false",
    inspect.IntType: "a whole number",
    inspect.FloatType: "a number",
    inspect.StrType: "text in quotes",
    inspect.CustomType: "a path in quotes",
    inspect.ListType: "a list in [brackets]",
    inspect.VarTupleType: "a list in [brackets]",
    inspect.TupleType: "a pair of numbers in [brackets]",
}


def Between(least: float, most: float | None = None) -> msgspec.Meta:
    """Inclusive bounds on a number: ``Annotated[int, Between(1, 64)]``."""
    return msgspec.Meta(ge=least, le=most)


def parse_options(
    shape: type[_Settings], table: object, section: str, base_dir: Path = Path()
) -> _Settings:
    """Build ``shape``, a dataclass or a msgspec Struct, from the TOML table called ``section``.

    Fields may be of any type that msgspec converts, or a `Path`, which starts from ``base_dir``.
    A ``__post_init__`` may raise `ValueError`.

    Raises
    ------
    InputError
        Naming the key. What stands in place of text or of a table may be a password, and is
        never quoted.
    """
    settings: _Settings = _convert(shape, table, section, base_dir)
    return settings


def _convert(kind: Any, value: Any, key: str, base_dir: Path) -> Any:
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        # TOML has no null, so None is only ever a default.
        kind, *others = (each for each in typing.get_args(kind) if each is not types.NoneType)
        kind = typing.Union[kind, *others]
    info = inspect.type_info(kind)
    if isinstance(info, inspect.StructType | inspect.DataclassType) and isinstance(value, Mapping):
        return _build(info, value, key, base_dir)
    inner = typing.get_args(kind)
    if isinstance(info, inspect.DictType) and isinstance(value, Mapping):
        return {
            name: _convert(inner[1], item, f"{key}.{name}", base_dir)
            for name, item in value.items()
        }
    if isinstance(info, inspect.ListType) and isinstance(value, list):
        return [_convert(inner[0], item, key, base_dir) for item in value]
    try:
        if isinstance(value, float) and not math.isfinite(value):
            raise msgspec.ValidationError
        return msgspec.convert(value, kind, dec_hook=lambda _, text: _path(text, base_dir))
    except msgspec.ValidationError:
        raise InputError(
            "bad_value", "{key} must be {wanted}", key=key, wanted=_wanted(info, value)
        ) from None


def _build(
    info: inspect.StructType | inspect.DataclassType,
    table: Mapping[str, Any],
    section: str,
    base_dir: Path,
) -> Any:
    fields = {field.encode_name: field for field in info.fields}
    prefix = f"{section}." if section else ""
    for key in table:
        if key not in fields:
            close = difflib.get_close_matches(key, fields, n=1)
            remedy = f"did you mean '{close[0]}'?" if close else f"use {', '.join(fields)}"
            raise InputError(
                "unknown_key",
                "{prefix}{key} is not a known key; {remedy}",
                prefix=prefix,
                key=key,
                remedy=remedy,
            )
    kinds, values = typing.get_type_hints(info.cls, include_extras=True), {}
    for key, field in fields.items():
        if key in table:
            values[field.name] = _convert(kinds[field.name], table[key], prefix + key, base_dir)
        elif field.required:
            raise InputError(
                "missing_key", "{prefix}{key} is missing; add it", prefix=prefix, key=key
            )
    try:
        return info.cls(**values)
    except ValueError as error:
        raise InputError(Problem.at(section, error) if section else error) from None


def _path(text: object, base_dir: Path) -> Path:
    if not isinstance(text, str) or not text or "\0" in text:
        raise TypeError
    return base_dir / Path(text).expanduser()


def _wanted(info: inspect.Type, value: object) -> str:
    """Say what belongs in place of ``value``."""
    if isinstance(info, inspect.VarTupleType) and isinstance(value, list):
        return f"a list of which each is {_wanted(info.item_type, value)}"
    if isinstance(info, inspect.UnionType):
        return " or ".join(_KINDS.get(type(each), "a table") for each in info.types)
    wanted = _KINDS.get(type(info), "a table")
    if isinstance(info, inspect.LiteralType):
        words_first = sorted(info.values, key=lambda choice: not isinstance(choice, str))
        wanted = f"one of {', '.join(map(repr, words_first))}"
    elif isinstance(info, inspect.EnumType):
        wanted = f"one of {', '.join(repr(member.value) for member in info.cls)}"
    elif isinstance(info, inspect.IntType | inspect.FloatType):
        ends = {"at least": info.ge, "above": info.gt, "at most": info.le, "below": info.lt}
        bounds = " and ".join(f"{word} {end:g}" for word, end in ends.items() if end is not None)
        kinds = (int, float) if isinstance(info, inspect.FloatType) else (int,)
        is_number = type(value) in kinds and math.isfinite(typing.cast(float, value))
        wanted = bounds if is_number and bounds else wanted
    elif wanted in ("a table", "text in quotes"):
        return wanted
    return f"{wanted}, not {value!r}"
