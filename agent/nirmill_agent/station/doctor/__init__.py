"""Checks an installation, beside its running daemon or without one, and stores nothing."""
