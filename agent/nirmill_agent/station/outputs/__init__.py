"""What leaves the station. Each output subscribes to the journal."""
