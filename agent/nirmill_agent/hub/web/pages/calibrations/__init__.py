"""Keeping a calibration right: lab values, new models, and their way to the station."""
