"""From predictions to a decision. No I/O."""
