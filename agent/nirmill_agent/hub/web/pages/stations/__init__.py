"""The pages that follow stations live, and operate them."""
