"""The pages. To add one, write a module with a `Routes`, and list it here in the menu's order."""

from nirmill_agent.hub.web.pages.calibrations import lab, model, overview, ring, work
from nirmill_agent.hub.web.pages.people import audit, deliveries, own_account, sites, users
from nirmill_agent.hub.web.pages.products import editing, versions
from nirmill_agent.hub.web.pages.records import (
    certificates,
    history,
    lot,
    result,
    summaries,
    waiting,
)
from nirmill_agent.hub.web.pages.stations import commands, fleet, station

MODULES = (
    fleet,
    station,
    commands,
    waiting,
    history,
    result,
    lot,
    certificates,
    summaries,
    versions,
    editing,
    overview,
    lab,
    ring,
    work,
    model,
    users,
    sites,
    deliveries,
    audit,
    own_account,
)
