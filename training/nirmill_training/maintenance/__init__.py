"""Keeping a calibration right: select, validate, adjust and transfer."""
