"""The lab's values: finding them, converting them, and joining them to scans."""
