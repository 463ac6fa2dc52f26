"""The pages of past results and lots, with their downloads and certificates."""
