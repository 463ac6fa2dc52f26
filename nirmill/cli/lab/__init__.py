"""The commands that keep a calibration right."""
