"""The functions that keep a calibration right."""
