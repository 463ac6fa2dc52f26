"""Distances from one class of samples."""
