"""Checking, backing up and moving a whole database."""
