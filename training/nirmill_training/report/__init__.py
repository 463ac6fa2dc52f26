"""Self-contained HTML reports that a mill manager can read."""
