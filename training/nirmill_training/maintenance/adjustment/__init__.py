"""Corrects a finished model: for a harvest, for an instrument, or by order."""
