"""Runs the long work on calibrations in the background."""
