"""Results, events and lots: storing, finding and reading them."""
