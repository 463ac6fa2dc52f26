"""Joins results into lots, which are journaled with them."""
