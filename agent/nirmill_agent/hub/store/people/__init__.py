"""The tables of accounts, their sessions and the audit log."""
