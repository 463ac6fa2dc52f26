"""A product's rules as the fields of a form, and back."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from nirmill_agent.codes import plain_text
from nirmill_agent.hub.web.framework.routes import typed_number
from nirmill_agent.results.rules import LotRule, Rules
from nirmill_drivers.errors import InputError
from nirmill_drivers.options import parse_options
from nirmill_drivers.text import tidied

Row = dict[str, str]
_OWN = ("harvest", "harvest_starts", "grain")
_WORDS = {"from", "moisture", "unit", "decide", "harvest_starts", "grain"}
_TABLES = ("limits", "entered", "derived")
_MOST_ROWS = 50


class Typed(NamedTuple):
    """The fields' texts. Each grade has a row, and rows of limits."""

    plain: Row
    limits: list[Row]
    entered: list[Row]
    derived: list[Row]
    grades: list[tuple[Row, list[Row]]]

    @classmethod
    def of_table(cls, table: Mapping[str, Any]) -> Self:
        plain = {key: table[key] for key in _OWN if key in table} | table.get("lot", {})
        grades = [
            (_texts({**grade, "limits": ""}), _named_rows(grade.get("limits", {})))
            for grade in table.get("grades", ())
        ]
        limits, entered, derived = (_named_rows(table.get(key, {})) for key in _TABLES)
        return cls(_texts(plain), limits, entered, derived, grades)

    @classmethod
    def of_fields(cls, fields: Mapping[str, str]) -> Self:
        """A field of a row is named like ``grades.0.limits.1.min``. Empty rows are dropped."""
        filled = {name: text for name, typed in fields.items() if (text := tidied(typed))}
        plain = {key: filled[key] for key in (*_OWN, *LotRule.__struct_fields__) if key in filled}
        grades = [
            ({key: text for key, text in row.items() if "." not in key}, _rows(row, "limits"))
            for row in _rows(filled, "grades")
        ]
        limits, entered, derived = (_rows(filled, key) for key in _TABLES)
        return cls(plain, limits, entered, derived, grades)

    def rules(self) -> Rules:
        plain = _values(self.plain, "the product")
        table = {key: plain.pop(key) for key in _OWN if key in plain}
        table |= {"lot": plain} if plain else {}
        table |= {key: _by_name(getattr(self, key)) for key in _TABLES}
        table["grades"] = [
            {"name": _name(row), **_values(row, _name(row)), "limits": _by_name(limits)}
            for row, limits in self.grades
        ]
        return parse_options(Rules, table, "")


def _rows(fields: Mapping[str, str], group: str) -> list[Row]:
    rows: dict[int, Row] = {}
    for name, text in fields.items():
        if match := re.fullmatch(rf"{group}\.([0-9]{{1,3}})\.(.+)", name):
            rows.setdefault(int(match[1]), {})[match[2]] = text
    return [rows[index] for index in sorted(rows)]


def _named_rows(tables: Mapping[str, Mapping[str, Any]]) -> list[Row]:
    return [_texts({"name": name, **table}) for name, table in tables.items()]


def _texts(table: Mapping[str, Any]) -> Row:
    def text(value: Any, separator: str = "; ") -> str:
        if isinstance(value, float):
            return np.format_float_positional(value, trim="-")
        if isinstance(value, list):
            return separator.join(text(each, ": ") for each in value)
        return str(value)

    return {key: text(value) for key, value in table.items() if value != ""}


def _name(row: Row) -> str:
    return plain_text(row.get("name", ""), "the name in each row that is filled in")


def _by_name(rows: Iterable[Row]) -> dict[str, dict[str, Any]]:
    tables: dict[str, dict[str, Any]] = {}
    for row in rows:
        if (name := _name(row)) in tables or len(tables) >= _MOST_ROWS:
            raise InputError(
                "row_twice",
                "{name}: give each value one row, with both of its ends, and at most {most} rows",
                name=name,
                most=_MOST_ROWS,
            )
        tables[name] = _values(row, name)
    return tables


def _values(row: Row, what: str) -> dict[str, Any]:
    def value(key: str, text: str) -> object:
        if key == "classes":
            return list(filter(None, map(str.strip, text.split(";"))))
        if key in ("range", "steps"):
            parts = filter(str.strip, text.split(";"))
            return [
                [typed_number(it, what) for it in part.split(":")]
                if key == "steps"
                else typed_number(part, what)
                for part in parts
            ]
        if key in _WORDS or text == "as-is" or (key == "harvest" and not text.isdecimal()):
            return plain_text(text, key)
        number = typed_number(text, what)
        return int(number) if number.is_integer() else number

    return {key: value(key, text) for key, text in row.items() if key != "name"}
