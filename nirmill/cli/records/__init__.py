"""The commands that read what a station or hub has stored."""
