"""The commands that run and manage a hub."""
