"""From the broker into the store, with receipts and replays."""
