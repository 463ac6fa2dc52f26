"""The HTTP interface for weighbridges and business systems, and the check for monitoring."""
