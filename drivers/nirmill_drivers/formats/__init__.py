"""Reads spectra from instrument files and tables, and lab values from spreadsheets."""

from nirmill_drivers.formats.hints import Hints
from nirmill_drivers.formats.joining import common_axis, join
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.reading import read_each, read_spectra
from nirmill_drivers.formats.registry import Format
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.columns import numbers
from nirmill_drivers.formats.tables.table import Table, read_table

__all__ = [
    "Block",
    "Format",
    "Hints",
    "Source",
    "Table",
    "common_axis",
    "join",
    "numbers",
    "read_each",
    "read_spectra",
    "read_table",
]
