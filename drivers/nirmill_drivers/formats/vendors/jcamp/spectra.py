"""The spectrum, lab values and origin in each block of a JCAMP-DX file."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import plain_number, tidy
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.meaning.labels import (
    key,
    names_detector_output,
    quantity_named,
    raman_error,
    unit_named,
)
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.vendors.jcamp.ordinates import decode_ordinates
from nirmill_drivers.formats.vendors.jcamp.records import (
    TABLES,
    Records,
    blocks_of,
    number_of,
    text_of,
)
from nirmill_drivers.formats.vendors.lab_values import lab_cells
from nirmill_drivers.formats.vendors.nirscan.exports import fault_of

_VALUE = r"\s*,\s*([+-]?\d+,\d+(?=\s*,)|[^,)]*)"
_CONCENTRATION = re.compile(r"\(\s*(?:<([^<>]+)>|([^<>,()]+))" + _VALUE)
_FOSS_CONCENTRATION = re.compile(r"<([^<>]+)>" + _VALUE)
_INSTRUMENT_LABELS = ("serialnumber", "instrumentsn", "spectrometerdatasystem")


def read(source: Source) -> Iterator[Block]:
    scans = values = 0
    with source.parsing("JCAMP-DX"), np.errstate(all="ignore"):
        for records in blocks_of(source):
            if "raman" in (text_of(records, "datatype") + text_of(records, "xunits")).lower():
                raise raman_error(source.path)
            if table := _table_label(records):
                scans += 1
                try:
                    block = _block(source, records, table)
                except InputError:
                    raise
                except (ValueError, IndexError) as error:
                    raise ValueError(f"block {scans}: {error}") from None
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
    """InnoSpectra calls its whole spectrum a peak table; a true list of peaks is no spectrum."""
    labels = TABLES if _is_innospectra(records) else TABLES[:2]
    return next((label for label in labels if label in records), None)


def _is_innospectra(records: Records) -> bool:
    return "peaktable" in records and (
        "method" in records or key(text_of(records, "peaktable").split(" ")[0]) == "xyy"
    )


def _block(source: Source, records: Records, table: str) -> Block:
    x_units, y_units = text_of(records, "xunits"), text_of(records, "yunits")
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
    axis, values = _with_decimal_mark(_even if is_even else _pairs, source, records, lines)
    # InnoSpectra's title is the name of the scan configuration, which all samples share.
    title = "" if table == "peaktable" else text_of(records, "title")
    # FOSS writes both words above values that are log(1/R), so together they say nothing.
    names_both = "transm" in key(y_units) and "refl" in key(y_units)
    return Block(
        values[None] * number_of(records, "yfactor", "1"),
        axis * scale,
        source.sample_ids([title]),
        unit,
        None if names_both else quantity_named(y_units),
        {name: [cell] for name, cell in (*_lab_values(records), *_origin(records))},
        ids_from="its titles",
        fault=fault_of(source.path),
    )


def _with_decimal_mark(
    decode: Callable[[Source, Records, Sequence[str]], tuple[Floats, Floats]],
    source: Source,
    records: Records,
    lines: Sequence[str],
) -> tuple[Floats, Floats]:
    """A comma separates values in the standard, but some programs write it as the decimal mark.

    Only one of the two readings gives the stated number of points.
    """
    try:
        return decode(source, records, lines)
    except InputError:
        raise
    except ValueError:
        if "npoints" not in records or any("." in line.partition(" ")[2] for line in lines):
            raise
    return decode(source, records, [re.sub(r"(\d),(\d+)", r"\1.\2", line) for line in lines])


def _even(source: Source, records: Records, lines: Sequence[str]) -> tuple[Floats, Floats]:
    points = int(number_of(records, "npoints"))
    source.check_size(1, points)
    values = np.array(decode_ordinates(lines, points))
    return np.linspace(number_of(records, "firstx"), number_of(records, "lastx"), points), values


def _pairs(source: Source, records: Records, lines: Sequence[str]) -> tuple[Floats, Floats]:
    cells = re.findall(r"[^\s,;()]+", " ".join(lines))
    points = int(number_of(records, "npoints", str(len(cells) // 2)))
    source.check_size(1, points)
    if len(cells) != 2 * points:
        raise ValueError(f"NPOINTS is {points}, but it holds {len(cells) / 2:g} points")
    pairs = np.array([cell.replace("?", "nan") for cell in cells], np.float64).reshape(-1, 2)
    return pairs[:, 0] * number_of(records, "xfactor", "1"), pairs[:, 1]


def _lab_values(records: Records) -> Iterator[tuple[str, str]]:
    """The standard has ``(<name>, value, unit)``; FOSS leaves out the round brackets."""
    lines = records.get("concentrations", [])[1:]
    if lines and lines[0].startswith("<"):
        for name, value in (it.groups() for it in map(_FOSS_CONCENTRATION.match, lines) if it):
            plain = plain_number(value.strip().replace(",", "."), ".")
            yield tidy(name), lab_cells([float(plain)])[0] if plain else value.strip()
        return
    for bracketed, bare, value in _CONCENTRATION.findall(" ".join(lines)):
        yield tidy(bracketed or bare), value.strip().replace(",", ".")


def _origin(records: Records) -> Iterator[tuple[str, str]]:
    if instrument := next(filter(None, (text_of(records, it) for it in _INSTRUMENT_LABELS)), ""):
        yield "instrument", instrument.split(",")[0] if "peaktable" in records else instrument
    # The standard's short date is YY/MM/DD, which too many programs write in another order.
    stated = (
        text_of(records, "longdate") or f"{text_of(records, 'date')} {text_of(records, 'time')}"
    )
    if re.match(r"\d{4}[-/]\d\d[-/]\d\d", stated):
        yield "time", stated.strip().replace("/", "-")
