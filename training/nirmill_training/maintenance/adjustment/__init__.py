"""Corrects a finished model: from lab values, or by order."""
