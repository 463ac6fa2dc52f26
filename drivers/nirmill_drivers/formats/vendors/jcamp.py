"""JCAMP-DX, as the standard defines it and as FOSS and InnoSpectra write it."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import note
from nirmill_drivers.cells import plain_number, tidy
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.meaning.labels import (
    key,
    names_detector_output,
    quantity_named,
    raman_error,
    unit_named,
)
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.vendors import lab_cells
from nirmill_drivers.formats.vendors.nirscan_exports import fault_of

_VALUE = r"\s*,\s*([+-]?\d+,\d+(?=\s*,)|[^,)]*)"
_CONCENTRATION = re.compile(r"\(\s*(?:<([^<>]+)>|([^<>,()]+))" + _VALUE)
_FOSS_CONCENTRATION = re.compile(r"<([^<>]+)>" + _VALUE)
_INSTRUMENT_LABELS = ("serialnumber", "instrumentsn", "spectrometerdatasystem")

#: The lines under each label; the first is what follows the equals sign.
Records: TypeAlias = dict[str, list[str]]

_TABLES = ("xydata", "xypoints", "peaktable")

# Each letter stands for a sign and a first digit: of a value, a difference or a repeat count.
_SQUEEZED = dict(zip("ihgfedcba@ABCDEFGHI", map(str, range(-9, 10)), strict=True))
_DIFFERENCE = dict(zip("rqponmlkj%JKLMNOPQR", map(str, range(-9, 10)), strict=True))
_REPEAT = dict(zip("STUVWXYZs", map(str, range(1, 10)), strict=True))

_PLAIN_TOKEN = re.compile(r"[+-]?[\d.]+(?:[eE][+-]?\d+)?|[^\s,;]")
_COMPRESSED_TOKEN = re.compile(r"[@%A-Za-s+-][\d.]*|[\d.]+|[^\s,;]")
# E and e are squeezed digits as well as exponents.
_COMPRESSION = re.compile(r"[@%A-DF-Za-df-s]|(?<![\d.])\d+[eE]\d")


def read(source: Source) -> Iterator[Block]:
    scans = values = 0
    for records in _blocks_of(source):
        if "raman" in (_text_of(records, "datatype") + _text_of(records, "xunits")).lower():
            raise raman_error(source)
        if table := _table_label(records):
            scans += 1
            block = _block(source, records, table, scans)
            values += block.axis.size
            source.check_size(scans, values // scans)
            yield block
    if not scans:
        raise source.error(
            "no_jcamp_block",
            "it has no XYDATA or XYPOINTS block (NTUPLES and lists of peaks are not read); "
            "export the spectra as simple blocks",
        )


def _table_label(records: Records) -> str | None:
    """Return the label of the spectrum. Only InnoSpectra saves one as a peak table."""
    labels = _TABLES if _is_innospectra(records) else _TABLES[:2]
    return next((label for label in labels if label in records), None)


def _is_innospectra(records: Records) -> bool:
    return "peaktable" in records and (
        "method" in records or key(_text_of(records, "peaktable").split(" ")[0]) == "xyy"
    )


def _block(source: Source, records: Records, table: str, number: int) -> Block:
    x_units, y_units = _text_of(records, "xunits"), _text_of(records, "yunits")
    unit, scale = unit_named(x_units)
    if unit is None and key(x_units) not in ("", "arbitraryunits"):
        raise source.error(
            "jcamp_axis_unit",
            "its axis is in {x_units!r}; export it in nm or cm-1",
            x_units=x_units[:40],
        )
    if names_detector_output(y_units) and not quantity_named(y_units):
        raise source.error(
            "jcamp_raw_signal",
            "it holds raw signal ({y_units}); export absorbance",
            y_units=y_units[:40],
        )
    form, *lines = records[table]
    is_even = table == "xydata" and key(form) != "xyxy"
    source.check_size(1, int(_number_of(records, "npoints", "0")))
    try:
        axis, values = _with_decimal_mark(_even if is_even else _pairs, records, lines)
    except (ValueError, IndexError) as error:
        raise ValueError(f"block {number}: {error}") from None
    # InnoSpectra's title is the name of the scan configuration, which all samples share.
    title = "" if table == "peaktable" else _text_of(records, "title")
    # FOSS writes both words above values that are log(1/R), so together they say nothing.
    names_both = "transm" in key(y_units) and "refl" in key(y_units)
    return Block(
        values[None] * _number_of(records, "yfactor", "1"),
        axis * scale,
        source.sample_ids([title]),
        unit,
        None if names_both else quantity_named(y_units),
        {name: [cell] for name, cell in (*_lab_values(records), *_origin(records))},
        ids_from="its titles",
        fault=fault_of(source.path),
    )


def _with_decimal_mark(
    decode: Callable[[Records, Sequence[str]], tuple[Floats, Floats]],
    records: Records,
    lines: Sequence[str],
) -> tuple[Floats, Floats]:
    """Decode with commas as separators, as in the standard, or else as decimal marks.

    Only one of the two readings gives the stated number of points.
    """
    try:
        return decode(records, lines)
    except ValueError:
        if "npoints" not in records or any("." in line.partition(" ")[2] for line in lines):
            raise
    return decode(records, [re.sub(r"(\d),(\d+)", r"\1.\2", line) for line in lines])


def _even(records: Records, lines: Sequence[str]) -> tuple[Floats, Floats]:
    points = int(_number_of(records, "npoints"))
    values = np.array(_decode_ordinates(lines, points))
    return np.linspace(_number_of(records, "firstx"), _number_of(records, "lastx"), points), values


def _pairs(records: Records, lines: Sequence[str]) -> tuple[Floats, Floats]:
    cells = re.findall(r"[^\s,;()]+", " ".join(lines))
    points = int(_number_of(records, "npoints", str(len(cells) // 2)))
    if len(cells) != 2 * points:
        raise ValueError(f"NPOINTS is {points}, but it holds {len(cells) / 2:g} points")
    pairs = np.array([cell.replace("?", "nan") for cell in cells], np.float64).reshape(-1, 2)
    return pairs[:, 0] * _number_of(records, "xfactor", "1"), pairs[:, 1]


def _lab_values(records: Records) -> Iterator[tuple[str, str]]:
    """Yield the name and value in ``(<name>, value, unit)``. FOSS omits the round brackets."""
    lines = records.get("concentrations", [])[1:]
    if lines and lines[0].startswith("<"):
        for name, value in (it.groups() for it in map(_FOSS_CONCENTRATION.match, lines) if it):
            plain = plain_number(value.strip().replace(",", "."), ".")
            yield tidy(name), lab_cells([float(plain)])[0] if plain else value.strip()
        return
    for bracketed, bare, value in _CONCENTRATION.findall(" ".join(lines)):
        yield tidy(bracketed or bare), value.strip().replace(",", ".")


def _origin(records: Records) -> Iterator[tuple[str, str]]:
    if instrument := next(filter(None, (_text_of(records, it) for it in _INSTRUMENT_LABELS)), ""):
        yield "instrument", instrument.split(",")[0] if "peaktable" in records else instrument
    # The standard's short date is YY/MM/DD, which too many programs write in another order.
    stated = (
        _text_of(records, "longdate") or f"{_text_of(records, 'date')} {_text_of(records, 'time')}"
    )
    if re.match(r"\d{4}[-/]\d\d[-/]\d\d", stated):
        yield "time", stated.strip().replace("/", "-")


def _blocks_of(source: Source) -> Iterator[Records]:
    """Yield each block as it ends. Raises ValueError where the file is cut short."""
    opened: list[Records] = []
    lines: list[str] = []
    count = 0
    for line in source.lines():
        text = line.partition("$$")[0].strip(" \t\r\n\x1a")
        if not text.startswith("##"):
            if text:
                lines.append(text)
            continue
        # InnoSpectra writes "##Name:,value".
        name, _, value = text.partition("=" if "=" in text else ":,")
        label, lines = key(name), [value.strip()]
        if not opened and label == "end":
            continue
        if not opened or (label == "title" and ("title" in opened[-1] or _is_link(opened[-1]))):
            opened.append({})
        if label in _TABLES and label in opened[-1]:
            raise ValueError("a block has two tables")
        opened[-1][label] = lines
        if label == "end":
            count += 1
            yield opened.pop()
    if opened:
        _check_open_link(source, opened, count)


def _text_of(records: Records, label: str) -> str:
    return tidy(" ".join(records.get(label, [])))


def _number_of(records: Records, label: str, default: str = "") -> float:
    try:
        return float((_text_of(records, label) or default).replace(",", "."))
    except ValueError:
        raise ValueError(f"{label.upper()} is missing or not a number") from None


def _is_link(records: Records) -> bool:
    return key(_text_of(records, "datatype")) == "link"


def _check_open_link(source: Source, opened: list[Records], count: int) -> None:
    """Refuse a block left open, unless it is FOSS's link block, which has no title or end."""
    if len(opened) > 1 or "title" in opened[0] or not _is_link(opened[0]):
        raise ValueError("a block has no ##END=")
    if (announced := _text_of(opened[0], "blocks")) not in ("", str(count)):
        note(f"{source.path} announces {announced[:12]} blocks, but holds {count}.")


def _decode_ordinates(lines: Sequence[str], points: int) -> list[float]:
    """Return exactly ``points`` unscaled values, or raise ValueError."""
    token = _COMPRESSED_TOKEN if any(map(_COMPRESSION.search, lines)) else _PLAIN_TOKEN
    values: list[float] = []
    is_checked = False
    for number, line in enumerate(lines, 1):
        row, ends_in_difference = _decode_line(token.findall(line)[1:], points + 1)
        if is_checked and row:
            # After a difference, the next line repeats the value. Some writers end on a zero.
            check = row.pop(0)
            if abs(check - values[-1]) > 1e-6 and (row or check or number < len(lines)):
                raise ValueError(f"data line {number} fails its check value")
        values += row
        is_checked = ends_in_difference
        if len(values) > points:
            break
    if len(values) != points:
        found = "more" if len(values) > points else len(values)
        raise ValueError(f"NPOINTS is {points}, but it holds {found} points")
    return values


def _decode_line(tokens: list[str], most: int) -> tuple[list[float], bool]:
    row: list[float] = []
    step = None
    for token in tokens:
        lead, digits = token[0], token[1:]
        if lead in _REPEAT:
            count = int(_REPEAT[lead] + digits)
            if len(row) + count > most + 1:
                raise ValueError("a repeat count exceeds NPOINTS")
            row += [row[-1] + (step or 0) * times for times in range(1, count)]
        elif lead in _DIFFERENCE:
            step = float(_DIFFERENCE[lead] + digits)
            row.append(row[-1] + step)
        else:
            step = None
            row.append(math.nan if token == "?" else float(_SQUEEZED.get(lead, lead) + digits))
    return row, step is not None
