"""The process in which a hub selects, checks, adjusts and trains."""
