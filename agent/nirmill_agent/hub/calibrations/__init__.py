"""What the pages and the jobs both know of calibrations."""
