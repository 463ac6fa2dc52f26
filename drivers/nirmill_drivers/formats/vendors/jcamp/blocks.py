"""JCAMP-DX files with any number of blocks, linked or not."""

import re
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import tidy
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.meaning import Block, quantity_named, raman_error, unit_named
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.columns import key
from nirmill_drivers.formats.vendors.jcamp.ordinates import decode_ordinates

#: The lines under each label; the first is what follows the equals sign.
_Records: TypeAlias = dict[str, list[str]]

_CONCENTRATION = re.compile(r"\(\s*<?([^<>,]+)>?\s*,([^,)]*)")
_INSTRUMENT_LABELS = ("serialnumber", "instrumentsn", "spectrometerdatasystem")


def read(source: Source) -> Iterator[Block]:
    scans = values = 0
    with source.parsing("JCAMP-DX"), np.errstate(all="ignore"):
        for records in _blocks(source):
            if "raman" in _text(records, "datatype").lower():
                raise raman_error(source.path)
            if "xydata" in records or "xypoints" in records:
                scans += 1
                try:
                    block = _block(source, records)
                except InputError:
                    raise
                except (ValueError, IndexError) as error:
                    raise ValueError(f"block {scans}: {error}") from None
                values += block.axis.size
                source.check_size(scans, values // scans)
                yield block
    if not scans:
        raise source.error(
            "it has no XYDATA or XYPOINTS block (NTUPLES and peak tables are not read); "
            "export the spectra as simple blocks"
        )


def _blocks(source: Source) -> Iterator[_Records]:
    opened: list[_Records] = []
    lines: list[str] = []
    for line in source.lines():
        text = line.partition("$$")[0].strip(" \t\r\n\x1a")
        if not text.startswith("##"):
            if text:
                lines.append(text)
            continue
        name, _, value = text.partition("=")
        label, lines = key(name), [value.strip()]
        if not opened and label == "end":
            continue
        if not opened or (label == "title" and "title" in opened[-1]):
            opened.append({})
        if label in ("xydata", "xypoints") and label in opened[-1]:
            raise ValueError("a block has two tables")
        opened[-1][label] = lines
        if label == "end":
            yield opened.pop()
    if opened:
        raise ValueError("a block has no ##END=")


def _text(records: _Records, label: str) -> str:
    return tidy(" ".join(records.get(label, [])))


def _number(records: _Records, label: str, default: str = "") -> float:
    try:
        return float((_text(records, label) or default).replace(",", "."))
    except ValueError:
        raise ValueError(f"{label.upper()} is missing or not a number") from None


def _block(source: Source, records: _Records) -> Block:
    x_units = _text(records, "xunits")
    unit, scale = unit_named(x_units)
    if "raman" in x_units.lower():
        raise raman_error(source.path)
    if unit is None and key(x_units) not in ("", "arbitraryunits"):
        raise source.error(f"its axis is in {x_units[:40]!r}; export it in nm or cm-1")
    axis, values = _even(source, records) if "xydata" in records else _pairs(records)
    columns = {
        tidy(name): [value.strip()]
        for name, value in _CONCENTRATION.findall(" ".join(records.get("concentrations", [])[1:]))
    }
    if instrument := next(filter(None, (_text(records, name) for name in _INSTRUMENT_LABELS)), ""):
        columns["instrument"] = [instrument]
    return Block(
        values[None] * _number(records, "yfactor", "1"),
        axis * scale,
        source.sample_ids([_text(records, "title")]),
        unit,
        quantity_named(_text(records, "yunits")),
        columns,
    )


def _even(source: Source, records: _Records) -> tuple[Floats, Floats]:
    form, *lines = records["xydata"]
    if key(form) == "xyxy":
        return _pairs({**records, "xypoints": records["xydata"]})
    points = int(_number(records, "npoints"))
    source.check_size(1, points)
    values = np.array(decode_ordinates(lines, points))
    return np.linspace(_number(records, "firstx"), _number(records, "lastx"), points), values


def _pairs(records: _Records) -> tuple[Floats, Floats]:
    cells = re.findall(r"[^\s,;()]+", " ".join(records["xypoints"][1:]))
    points = int(_number(records, "npoints", str(len(cells) // 2)))
    if len(cells) != 2 * points:
        raise ValueError(f"NPOINTS is {points}, but it holds {len(cells) / 2:g} points")
    pairs = np.array([cell.replace("?", "nan") for cell in cells], np.float64).reshape(-1, 2)
    return pairs[:, 0] * _number(records, "xfactor", "1"), pairs[:, 1]
