"""Lots: which one a scan or a command means, what is recorded about each, and its state."""
