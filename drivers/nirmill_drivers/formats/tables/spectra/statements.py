"""What a table says of its own spectra, in labels, ``Name: value`` lines and marking columns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nirmill_drivers.formats.meaning.block import Block, clue
from nirmill_drivers.formats.meaning.labels import key, quantity_named, raman_error, unit_named
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.sheet import Row, Sheet
from nirmill_drivers.formats.vendors.nirscan_exports import fault_of
from nirmill_drivers.spectra import Quantity

_QUANTITY_KEYS = re.compile(r"quantity|yunits?|yaxis(units?)?|ordinate|datatype|dataformat")
_MODE_KEYS = re.compile(r".*mode|measurement(type)?|spectrumtype|type|units?")
_UNIT_KEYS = re.compile(r"xunits?|xaxis(units?)?|axis(units?)?|abscissa")
_INSTRUMENT_NAMES = re.compile(
    r"(instrument|device|spectrometer)(serial|serialnumber|serialno|sn|id|name)?"
)
_LETTERS = {"a": Quantity.ABSORBANCE, "r": Quantity.REFLECTANCE, "t": Quantity.TRANSMITTANCE}
# Spreadsheets rewrite "true" in their own language.
_TRUE = ("true", "1", "yes", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "истина")


def with_statements(sheet: Sheet, block: Block, above: Sequence[Row], header_text: str) -> Block:
    """Add what the rows ``above`` the header, the text in it and the sheet's name say.

    Titles are not believed: "reflectance spectra" often stands above log(1/R).
    """
    columns = dict(block.columns)
    label = block.label or clue(quantity_named(header_text), "its header")
    mention = block.mention or clue(_LETTERS.get(key(header_text)), "its header")
    mention = mention or clue(quantity_named(sheet.name), f"the sheet's name '{sheet.name}'")
    status = ""
    for name, value in _named_values(above):
        reduced = key(name)
        if _QUANTITY_KEYS.fullmatch(reduced):
            label = label or clue(quantity_named(value), f"its line '{name}'")
        elif _MODE_KEYS.fullmatch(reduced):
            mention = mention or clue(quantity_named(value), f"its line '{name}'")
        elif _UNIT_KEYS.fullmatch(reduced):
            header_text += f" {value}"
        elif reduced == "serialnumber":
            columns.setdefault("instrument", [value] * len(block.samples))
        elif reduced == "errorstatus":
            status = value
    if "raman" in header_text.casefold():
        raise raman_error(sheet.source)
    return replace(
        block,
        unit=unit_named(header_text)[0],
        quantity=_take_quantity(sheet.source, columns),
        columns=_with_marks(columns),
        label=label,
        mention=mention,
        fault=fault_of(sheet.source.path, status),
    )


def _named_values(rows: Sequence[Row]) -> Iterator[tuple[str, str]]:
    """Yield each name and the value that follows it, in the same cell or the next."""
    for row in rows:
        for column in range(min(len(row.cells), 16)):
            name, colon, value = row.text(column).replace("=", ":").partition(":")
            if colon or not column:
                yield name.strip("# "), value.strip() or row.text(column + 1)


def _take_quantity(source: Source, columns: dict[str, Sequence[str]]) -> Quantity | None:
    """Remove the ``quantity`` column that nirmill writes, and return what it states."""
    stated = set(columns.get("quantity", ())) - {""}
    # A mill's own "quantity" column holds tonnes.
    if not stated or not stated <= set(Quantity):
        return None
    if len(stated) > 1:
        raise source.error(
            "rows_of_mixed_quantities", "its rows hold different quantities; split the file"
        )
    del columns["quantity"]
    return Quantity(stated.pop())


def _with_marks(columns: dict[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """Give the instrument and the mark of simulated data their standard names and spelling."""
    result = dict(columns)
    for name, cells in columns.items():
        if _INSTRUMENT_NAMES.fullmatch(key(name)):
            result.setdefault("instrument", cells)
        elif key(name) == "simulated":
            result["simulated"] = ["true" if cell.casefold() in _TRUE else cell for cell in cells]
    return result
