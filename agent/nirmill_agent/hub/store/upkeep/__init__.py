"""Opening, upgrading, backing up and moving a whole database."""
