"""When to scan: by the clock, when a sample appears, or on command."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import cast

import numpy as np

from nirmill_agent.station.acquisition.optics import Optics
from nirmill_agent.station.acquisition.sample import Sample, classify, distance_au
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.config.settings import ScanConfig
from nirmill_agent.station.lots.joining import label_scan
from nirmill_agent.station.lots.matching import Request
from nirmill_agent.station.lots.pit import Pit
from nirmill_drivers.arrays import Floats
from nirmill_drivers.driver import Identity, Reading, Span
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

# The least time between two looks at a source that had nothing to give.
_IDLE_S = 0.1
# A file that is overwritten for each scan must be seen in between.
_LOOK_EVERY_S = 0.25
_NO_REQUEST = Request()


class _Presence:
    """Decides from successive scans when a sample lies still on the window."""

    def __init__(self, config: ScanConfig, identity: Identity | None) -> None:
        self.identity = identity
        self.covered_since: float | None = None
        self._config = config
        self._still = deque[tuple[Floats, Reading]](maxlen=max(config.stable_scans, config.repeats))

    @property
    def stuck(self) -> str | None:
        """An alarm's message, if the window has not been free for too long."""
        since = self.covered_since
        if since is None or time.monotonic() - since <= self._config.stuck_s:
            return None
        return Problem(
            "window_covered",
            "something has been on the window for long; take it off and clean the window. If "
            "it is free, set scan.empty_absorbance below {level_au:.2f}",
            level_au=np.median(self._still[-1][0]),
        )

    def see(self, absorbance: Floats, reading: Reading) -> list[Reading]:
        """Return the readings to average while a sample lies still; else none."""
        if classify(absorbance, self._config.empty_absorbance) != "sample":
            self.covered_since = None
            self._still.clear()
            return []
        self.covered_since = self.covered_since or time.monotonic()
        if self._still and distance_au(self._still[0][0], absorbance) > self._config.stable_au:
            self._still.clear()
        self._still.append((absorbance, reading))
        if len(self._still) != self._still.maxlen:
            return []
        return [reading for _, reading in self._still][-self._config.repeats :]


class Sampler:
    def __init__(self, config: ScanConfig, optics: Optics, pit: Pit, alarms: Alarms) -> None:
        self._config = config
        self._optics = optics
        self._pit, self._store = pit, pit.journal.store
        self._alarms = alarms
        self._presence = _Presence(config, None)
        self._due_at = math.inf if config.trigger == "command" else 0.0
        self._look_at = 0.0 if optics.instrument.watches else math.inf
        if config.trigger != "presence":
            self._store.remember("on_window", None)

    @property
    def wait_s(self) -> float:
        """The time until `poll` has something to do."""
        return min(self._due_at, self._look_at) - time.monotonic()

    async def poll(self) -> Sample | None:
        """Return a sample if the trigger has one due."""
        if not self._optics.instrument.watches:
            self._pit.catch_up(time.monotonic())
        elif time.monotonic() >= self._look_at:
            await self._look()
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
        at = None if readings[0].made else began
        sample = self._settled(readings[0]) if is_watching else self._labelled(readings, at)
        # More files may be waiting, and they need not queue behind the clock.
        self._due_at = next_at if readings[0].key is None else now
        return sample

    async def take(self, request: Request, at: float) -> AsyncIterator[Sample]:
        """Scan for what was entered ``at`` that time. Commit each sample before the next.

        The last is the one that was asked for. Any before it are files that had been waiting.
        """
        if self._optics.instrument.watches:
            async for sample in self._take_file(request, at):
                yield sample
        elif readings := await self._optics.read_sample(self._config.repeats):
            yield self._labelled(readings, at, request)
        else:
            raise InputError("no_new_scan", "the instrument has no new scan to give")

    async def _take_file(self, request: Request, at: float) -> AsyncIterator[Sample]:
        """Give the request to the newest file, if that is recent, or to the one that states it."""
        wanted, is_unsure = self._pit.next_sample if self._pit.is_waiting else request.sample, False
        async for reading in self._waiting_files(time.monotonic() + self._config.timeout_s):
            is_recent = _age_s(reading) <= min(
                self._config.id_expires_s, self._config.history_after_s
            )
            is_own = wanted in (None, reading.sample)
            if not wanted and request == _NO_REQUEST:
                yield self._labelled([reading])
                return
            if is_recent and (is_own or reading.is_last):
                if is_unsure and not is_own:
                    doubt = Problem(
                        "several_files",
                        "several new files could be sample {wanted}; scan it again",
                        wanted=wanted,
                    )
                    reading = replace(reading, doubts=(*reading.doubts, doubt))
                yield self._labelled([reading], at, request)
                return
            sample = self._labelled([reading])
            is_unsure |= is_recent and not sample.label.is_named
            yield sample
        raise InputError(
            "no_new_file", "the instrument has no new scan to give; save one, then scan again"
        )

    async def _waiting_files(self, until: float) -> AsyncIterator[Reading]:
        while time.monotonic() < until:
            try:
                readings = await self._optics.read_sample(1)
            except InputError as error:
                self._alarms.notice("unusable", error)
                continue
            if readings:
                yield readings[0]
            elif (look := await self._optics.instrument.look()) and look.has_scans:
                await asyncio.sleep(_IDLE_S)
            else:
                return

    async def _look(self) -> None:
        began = time.monotonic()
        look = await self._optics.instrument.look()
        # However large the folder, looking takes a fifth of the time at most.
        self._look_at = began + max(_LOOK_EVERY_S, 5 * (time.monotonic() - began))
        if look and not look.has_scans:
            self._pit.catch_up(look.at)
        elif look and self._config.trigger == "interval":
            self._due_at = began

    def _settled(self, reading: Reading) -> Sample | None:
        """Return the sample on the window, once, when it has come to rest."""
        if (identity := self._optics.instrument.identity) is not self._presence.identity:
            # Scans from before a reconnect must not count towards this sample.
            self._presence = _Presence(self._config, identity)
        absorbance = self._optics.references.absorbance(reading)
        if absorbance is None:
            return None
        settled = self._presence.see(absorbance, reading)
        self._alarms.set("stuck", self._presence.stuck)
        # While a sample that has its result still lies there, this is a list of its id or None.
        on_window = self._store.recall("on_window")
        if on_window and self._presence.covered_since is None:
            self._store.save(on_window=None)
        elif settled and not on_window:
            # The sample has lain still throughout, so an id given meanwhile is its own.
            return self._labelled(settled, time.monotonic())
        return None

    def _labelled(
        self, readings: list[Reading], at: float | None = None, request: Request = _NO_REQUEST
    ) -> Sample:
        """Give a scan the id and product entered by the time ``at``, or when its file was made."""
        first, limit_s = readings[0], self._config.history_after_s
        if is_history := _age_s(first) > limit_s:
            found = Problem(
                "old_scans",
                "scans from before the last {limit_s:g} s were found; they are recorded as "
                "history, and work no gate. If they are new, set the clock and time zone of the "
                "instrument's computer",
                limit_s=limit_s,
            )
            self._alarms.notice("history", found)
        made = cast(Span, first.made) if at is None else Span(at, at)
        label = label_scan(self._pit, first, made, is_history, request)
        scans = self._optics.scans(readings)
        return Sample(
            scans=replace(scans, doubts=[*filter(None, [label.id_doubt]), *scans.doubts]),
            label=label,
            time=first.time or datetime.now(UTC),
            is_history=is_history,
            reading=readings[-1],
            state={"on_window": [label.sample]} if self._config.trigger == "presence" else {},
        )


def _age_s(reading: Reading) -> float:
    """Return how old a scan may be. One that the station made itself is new."""
    return time.monotonic() - (reading.aged_from or reading.made.earliest) if reading.made else 0.0
