"""Every table of the hub. Importing a module adds its tables to ``metadata``."""

from nirmill_agent.hub.store import schema

MODULES = (schema,)
metadata = schema.metadata
