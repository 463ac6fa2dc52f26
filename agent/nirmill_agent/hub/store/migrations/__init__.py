"""Brings a database of any earlier release, or an empty one, to the present tables."""
