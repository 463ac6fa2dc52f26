"""The workstation's side of pushing a model to stations."""
