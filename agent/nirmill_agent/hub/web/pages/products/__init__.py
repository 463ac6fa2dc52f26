"""Products: which version each station has, and making, trying and sending another."""
