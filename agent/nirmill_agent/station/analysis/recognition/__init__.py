"""Which product a scan is, and whether it is the selected one. No I/O."""
