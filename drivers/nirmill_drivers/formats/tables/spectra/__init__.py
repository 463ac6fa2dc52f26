"""Spectra in a table: where the axis is, and which rows and columns are scans."""
