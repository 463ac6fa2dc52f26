"""What the hub tells the outside: webhooks for programs, and alerts for people."""
