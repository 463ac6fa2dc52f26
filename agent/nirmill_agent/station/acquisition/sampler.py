"""When to scan: by the clock, when a sample appears, or on command."""

import time

from nirmill_agent.station.acquisition.labels import Labels
from nirmill_agent.station.acquisition.optics import Optics
from nirmill_agent.station.acquisition.presence import Presence
from nirmill_agent.station.acquisition.sample import Sample
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.config.settings import ScanConfig
from nirmill_drivers.driver import Identity, Reading

# The least time between two looks at a source that had nothing to give.
_IDLE_S = 0.1


class Sampler:
    def __init__(self, config: ScanConfig, optics: Optics, labels: Labels, alarms: Alarms) -> None:
        self._config = config
        self._optics = optics
        self._labels = labels
        self._alarms = alarms
        self._presence = Presence[Reading](config)
        self._watched: Identity | None = None
        self._due_at = float("inf") if config.trigger == "command" else 0.0

    @property
    def wait_s(self) -> float:
        """The time until `poll` has something to do."""
        return self._due_at - time.monotonic()

    async def poll(self) -> Sample | None:
        """Return a sample if the trigger has one due."""
        now, every_s = time.monotonic(), self._config.every_s
        if now < self._due_at:
            return None
        next_at = (now if now - self._due_at > every_s else self._due_at) + every_s
        self._due_at = max(next_at, now + _IDLE_S)
        is_watching = self._config.trigger == "presence"
        began = time.monotonic()
        readings = await self._optics.read_sample(1 if is_watching else self._config.repeats)
        if not readings:
            return None
        # More files may be waiting, and they need not queue behind the clock.
        self._due_at = next_at if readings[0].key is None else now
        if is_watching:
            return self._settled(readings[0])
        return self._labelled(readings, readings[0].found_at or began, None)

    async def take(self, sample_id: str | None) -> Sample | None:
        """Scan now, whatever the trigger."""
        began = time.monotonic()
        readings = await self._optics.read_sample(self._config.repeats)
        return self._labelled(readings, began, sample_id) if readings else None

    def _settled(self, reading: Reading) -> Sample | None:
        """Return the sample on the window, once, when it has come to rest."""
        if (identity := self._optics.instrument.identity) is not self._watched:
            # Scans from before a reconnect must not count towards this sample.
            self._presence, self._watched = Presence(self._config), identity
        absorbance = self._optics.references.absorbance(reading)
        if absorbance is None:
            return None
        settled = self._presence.see(absorbance, reading)
        self._alarms.set("stuck", self._presence.stuck)
        if not self._presence.is_covered:
            self._labels.window_cleared()
        elif settled and self._labels.on_window is None:
            # The sample has lain still throughout, so an id given meanwhile is its own.
            return self._labelled(settled, time.monotonic(), None)
        return None

    def _labelled(self, readings: list[Reading], began: float, sample_id: str | None) -> Sample:
        # An id that waits was meant for this sample, so it is used up even if another is given.
        waiting = self._labels.claim(began)
        sample_id = sample_id or waiting or readings[0].sample
        state = {"on_window": [sample_id]} if self._config.trigger == "presence" else {}
        scans, product = self._optics.scans(readings), self._labels.require_product()
        return Sample(scans, sample_id, product, readings[-1], state)
