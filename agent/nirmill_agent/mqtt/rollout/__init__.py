"""The workstation's side of pushing products and models to stations."""
