"""The hub's database, and all of its SQL."""
