"""From data to a validated model, for each kind of model."""
