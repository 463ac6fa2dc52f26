"""What a table says of its own spectra, in labels, ``Name: value`` lines and marking columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nirmill_drivers.formats.meaning import Block, quantity_named, raman_error, unit_named
from nirmill_drivers.formats.tables.columns import key
from nirmill_drivers.formats.tables.sheets.sheet import Row, Sheet
from nirmill_drivers.spectra import Quantity

_QUANTITY_KEYS = re.compile(r"quantity|yunits?|yaxis(units?)?|ordinate|datatype|dataformat")
_UNIT_KEYS = re.compile(r"xunits?|xaxis(units?)?|axis(units?)?|abscissa")
_INSTRUMENT_NAMES = re.compile(
    r"(instrument|device|spectrometer)(serial|serialnumber|serialno|sn|id|name)?"
)
# Spreadsheets rewrite "true" in their own language.
_TRUE = ("true", "1", "yes", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "истина")


def with_statements(
    sheet: Sheet, block: Block, above: Sequence[Row], unit_label: str, quantity_label: str
) -> Block:
    """Titles are not believed: "reflectance spectra" often stands above log(1/R)."""
    columns = _with_marks(block.columns)
    quantity = quantity_named(quantity_label)
    for row in above:
        name, _, value = f"{row.text(0).rstrip(':= ')}:{row.text(1)}".partition(":")
        if _QUANTITY_KEYS.fullmatch(key(name)):
            quantity = quantity or quantity_named(value)
        elif _UNIT_KEYS.fullmatch(key(name)):
            unit_label += f" {value}"
        elif key(name) == "serialnumber":
            columns.setdefault("instrument", [value.strip(": ")] * len(block.samples))
    if "raman" in unit_label.casefold():
        raise raman_error(sheet.source.path)
    # A mill's own "quantity" column holds tonnes.
    stated = set(columns.get("quantity", ())) - {""}
    if stated and stated <= set(Quantity):
        if len(stated) > 1:
            raise sheet.source.error("its rows hold different quantities; split the file")
        quantity = Quantity(stated.pop())
        del columns["quantity"]
    return replace(block, unit=unit_named(unit_label)[0], quantity=quantity, columns=columns)


def _with_marks(columns: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """Give the instrument and the mark of simulated data their standard names and spelling."""
    result = dict(columns)
    for name, cells in columns.items():
        if _INSTRUMENT_NAMES.fullmatch(key(name)):
            result.setdefault("instrument", cells)
        elif key(name) == "simulated":
            result["simulated"] = ["true" if cell.casefold() in _TRUE else cell for cell in cells]
    return result
