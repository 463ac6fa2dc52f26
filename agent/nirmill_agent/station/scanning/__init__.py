"""From the instrument to a judged result."""
