"""A simulated mill, made of the real commands."""
