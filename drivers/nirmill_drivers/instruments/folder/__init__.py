"""Takes each scan that another program saves into a folder, exactly once."""
