"""The pages. To add one, write a module with a `Routes`, and list it here in the menu's order."""

from nirmill_agent.hub.web.pages import definitions, manage, own_account
from nirmill_agent.hub.web.pages.calibrations import lab, model, overview, ring, work
from nirmill_agent.hub.web.pages.records import certificates, history, record, summaries, waiting
from nirmill_agent.hub.web.pages.stations import commands, fleet, station

MODULES = (
    fleet,
    station,
    commands,
    waiting,
    history,
    record,
    certificates,
    summaries,
    definitions,
    overview,
    lab,
    ring,
    work,
    model,
    manage,
    own_account,
)
