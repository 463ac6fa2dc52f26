"""Stored results: their tables, export and trace."""
