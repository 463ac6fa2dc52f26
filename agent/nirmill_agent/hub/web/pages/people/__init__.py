"""The pages of accounts, sites and the audit log."""
