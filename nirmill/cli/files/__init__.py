"""The commands that write tables of spectra."""
