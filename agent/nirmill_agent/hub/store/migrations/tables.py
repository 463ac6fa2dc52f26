"""Every table of the hub. Importing a module adds its tables to ``metadata``."""

from nirmill_agent.hub.store import outlets, schema
from nirmill_agent.hub.store.calibrations import files, jobs, lab_values, models
from nirmill_agent.hub.store.documents import certificates, sites
from nirmill_agent.hub.store.people import accounts, audit

MODULES = (schema, outlets, accounts, audit, certificates, sites, files, jobs, lab_values, models)
metadata = schema.metadata
