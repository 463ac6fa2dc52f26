"""Calibration against lab values."""
