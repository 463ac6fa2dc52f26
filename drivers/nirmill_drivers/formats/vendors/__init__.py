"""Formats that an instrument maker or a standard defines."""
