"""What a station's journal and a hub's store share: their rows, searches, export and trace."""

JOURNAL_FILE = "journal.db"
HUB_FILE = "hub.db"
