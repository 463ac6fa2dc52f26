"""Which scans are of one physical sample."""
