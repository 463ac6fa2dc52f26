"""Lists for people, newest first."""

from nirmill_agent.hub.store.records.search import LOADS as LOADS
from nirmill_agent.hub.store.records.search import Listing as Listing
from nirmill_agent.hub.store.records.search import Mark as Mark
