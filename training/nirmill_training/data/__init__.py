"""From scans and lab sheets to data sets."""
