"""Reads the sheets of a file that hold spectra."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.meaning.block import Block, few, some_scans
from nirmill_drivers.formats.meaning.labels import (
    names_raw_signal,
)
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.sheet import Sheet, sheets_of
from nirmill_drivers.formats.tables.spectra.axis import find_axis
from nirmill_drivers.formats.tables.spectra.layout import Layout, find_layout, turned, with_channels
from nirmill_drivers.formats.tables.spectra.scans import read_scans
from nirmill_drivers.problems import Problem

# Sheets whose mean values differ by this factor do not hold the same kind of spectra.
_ANOTHER_SCALE = 10


def read(source: Source) -> Iterator[Block]:
    sheets = list(sheets_of(source))
    found = {sheet: layout for sheet in sheets if (layout := find_layout(sheet))}
    # Beside sheets with real wavelengths, one with numbered rows or columns holds something else.
    found = {sheet: it for sheet, it in found.items() if not it.axis.is_channels} or found
    if not found and source.hints.wavelengths:
        found = {
            it: layout
            for it in filter(None, map(with_channels, sheets))
            if (layout := _header_layout(it))
        }
    chosen = [sheet for sheet in found if not names_raw_signal(sheet.name)] or list(found)
    try:
        blocks = {it.name: each for it in chosen if (each := list(_blocks(it, found[it])))}
        _require_alike(source, blocks)
        if len({found[it].runs_down for it in chosen if it.name in blocks}) > 1:
            raise source.error(
                "sheets_differ", "some sheets have their wavelengths across, and others down"
            )
    except InputError as error:
        choice = Problem(
            "choose_sheet",
            ". To read one of the sheets {sheets}, give {sheet_option}",
            sheets=few([it.name for it in chosen]),
            sheet_option=option("sheet"),
        )
        raise InputError(
            Problem.joined("", [error.problem, choice]) if chosen[1:] else error
        ) from None
    if not blocks:
        raise source.error(
            "no_spectra_found",
            "no spectra were found; a table needs wavelengths in nm or cm-1 as a header row or "
            "first column, such as 1100, 1102, 1104. If it has only the values, give the first "
            "and the last wavelength, as in {example}",
            example=option("wavelengths", "1100-2300"),
        )
    others = few([sheet.name for sheet in sheets if sheet.name not in blocks])
    for block in (block for each in blocks.values() for block in each):
        yield block.remark(f"no scans from the sheets {others}") if others else block


def _header_layout(sheet: Sheet) -> Layout | None:
    """Return the layout of a sheet that was rebuilt with its axis in the first row."""
    axis = find_axis(sheet.head[0].cells)
    return Layout(False, 0, axis) if axis else None


def _blocks(sheet: Sheet, layout: Layout) -> Iterator[Block]:
    above = sheet.head[: layout.axis.positions[0] if layout.runs_down else layout.place]
    if layout.runs_down:
        sheet = turned(sheet, layout)
    if upright := _header_layout(sheet) if layout.runs_down else layout:
        yield from read_scans(sheet, upright.place, upright.axis, above)


def _require_alike(source: Source, sheets: Mapping[str, Sequence[Block]]) -> None:
    """Refuse sheets that may be raw and treated copies of the same scans."""
    for (one, first), (other, second) in combinations(sheets.items(), 2):
        both = f"the sheets {one!r} and {other!r}"
        scans = (np.abs(some_scans(it[0].values)) for it in (first, second))
        sizes = [np.nan_to_num(it, posinf=0).mean() for it in scans]
        if max(sizes) > _ANOTHER_SCALE * min(sizes):
            raise source.error(
                "sheets_not_on_one_scale", "the values of {both} are not on one scale", both=both
            )
        ids = [{sample for it in blocks for sample in it.samples} for blocks in (first, second)]
        if twice := ids[0] & ids[1]:
            raise source.error(
                "sample_on_two_sheets",
                "{both} both hold spectra of {sample!r}",
                both=both,
                sample=min(twice),
            )
