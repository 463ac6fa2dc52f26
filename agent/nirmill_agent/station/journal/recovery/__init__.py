"""Notices that a journal has been damaged or has lost records, and saves what is left."""
