"""Checks of the models that answer with a label, not with a lab value."""
