"""Reads the sheets of a file that hold spectra."""

from collections.abc import Iterator

from nirmill_drivers.audience import option
from nirmill_drivers.formats.meaning.block import Block, few
from nirmill_drivers.formats.meaning.labels import names_detector_output, names_reference
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.sheets.sheet import sheets_of
from nirmill_drivers.formats.tables.spectra.layout import Layout, find_layout
from nirmill_drivers.formats.tables.spectra.scan_columns import read_scan_columns
from nirmill_drivers.formats.tables.spectra.scan_rows import read_scan_rows


def read(source: Source) -> Iterator[Block]:
    found = [layout for sheet in sheets_of(source) if (layout := find_layout(sheet))]
    # Beside sheets with real wavelengths, one with numbered rows or columns holds something else.
    found = [layout for layout in found if not layout.axis.is_channels] or found
    layouts = [layout for layout in found if not _holds_signal(layout.sheet.name)] or found
    left_out = few([layout.sheet.name for layout in found if layout not in layouts])
    sheet_of: dict[str, str] = {}
    for layout in layouts:
        if not len((block := _block(layout)).samples):
            continue
        # Raw and treated copies of one set must not pass for repeat scans.
        if twice := next((sample for sample in block.samples if sample in sheet_of), None):
            raise source.error(
                f"the sheets '{sheet_of[twice]}' and '{layout.sheet.name}' both hold spectra of "
                f"{twice!r}; choose one with {option('sheet')}"
            )
        sheet_of |= dict.fromkeys(block.samples, layout.sheet.name)
        yield block.remark(f"left out the sheets {left_out}") if left_out else block
    if not sheet_of:
        raise source.error(
            "no spectra were found; a table needs wavelengths in nm or cm-1 as a header row or "
            "first column, such as 1100, 1102, 1104, and values beside them"
        )


def _holds_signal(sheet_name: str) -> bool:
    return names_detector_output(sheet_name) or names_reference(sheet_name)


def _block(layout: Layout) -> Block:
    read_scans = read_scan_columns if layout.runs_down else read_scan_rows
    return read_scans(layout.sheet, layout.place, layout.axis)
