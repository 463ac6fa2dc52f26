"""Reads through all records again and again, so that damage is found while it can be mended."""

import time

from nirmill_agent.hub.store import delivery
from nirmill_agent.hub.store.database import Store
from nirmill_agent.hub.store.schema import RECORDS
from nirmill_agent.records.rows import Numbered

# 400 records a second take a hundredth of a core, and cover ten million in seven hours.
_STEP_RECORDS = 100
_STEP_S = 0.25
_SHORTEST_REST_S = 60.0
_REST_PER_PASS = 3


class Patrol:
    def __init__(self, store: Store, sites: frozenset[str] | None) -> None:
        self._store, self._sites = store, sites
        self._began = self._due = time.monotonic()
        self._streams = list(RECORDS)
        self._after = 0

    def step(self) -> list[Numbered]:
        """Check a few records if it is time to, and return those that are damaged."""
        if (now := time.monotonic()) < self._due:
            return []
        self._due, stream = now + _STEP_S, self._streams[0]
        with self._store.reading(self._sites) as view:
            ids = delivery.ids(view, stream)[self._after :][:_STEP_RECORDS]
            damaged = delivery.find_damage(view, stream, ids)
        self._after += _STEP_RECORDS
        if len(ids) < _STEP_RECORDS:
            self._after = 0
            del self._streams[0]
        if not self._streams:
            self._streams = list(RECORDS)
            rest_s = max(_SHORTEST_REST_S, _REST_PER_PASS * (now - self._began))
            self._began = self._due = now + rest_s
        return damaged
