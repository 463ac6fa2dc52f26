"""Near-infrared quality control for mills."""
