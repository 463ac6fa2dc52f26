"""The journal, and keeping it whole and within its room."""
