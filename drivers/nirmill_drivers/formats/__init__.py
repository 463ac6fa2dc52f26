"""Reads spectra from instrument files and tables, and lab values from spreadsheets."""

from nirmill_drivers.cells import numbers
from nirmill_drivers.formats.hints import Hints
from nirmill_drivers.formats.reading import join, read_each, read_spectra
from nirmill_drivers.formats.tables.table import Table, read_table

__all__ = ["Hints", "Table", "join", "numbers", "read_each", "read_spectra", "read_table"]
