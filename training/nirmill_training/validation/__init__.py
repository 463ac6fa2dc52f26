"""Held-out errors, and the intervals and guards that come from them."""
