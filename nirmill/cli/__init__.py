"""The commands: options in, results out, the work done elsewhere."""
