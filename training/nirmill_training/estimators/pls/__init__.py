"""Partial least squares: one kernel, and the searches built on it."""
