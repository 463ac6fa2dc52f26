"""The station's configuration file."""
