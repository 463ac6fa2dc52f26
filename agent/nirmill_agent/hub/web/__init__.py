"""The hub's pages. They run in a process of their own and only read the hub's database."""
