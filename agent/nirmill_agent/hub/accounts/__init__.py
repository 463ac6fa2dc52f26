"""Who may use the hub: accounts, tokens, signing in and the audit log."""
