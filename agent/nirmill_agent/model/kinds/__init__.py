"""The kinds of model. A new one is a `Kind`, and an entry in the runtime's ``KINDS``."""
