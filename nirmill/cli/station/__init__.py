"""The commands that run and steer stations."""
