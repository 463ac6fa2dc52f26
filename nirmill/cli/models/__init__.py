"""The commands that train and apply models."""
