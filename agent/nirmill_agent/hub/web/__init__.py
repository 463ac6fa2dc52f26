"""The hub's pages. They run in a process of their own, beside the one that collects."""
