"""Signatures on pushed models."""
