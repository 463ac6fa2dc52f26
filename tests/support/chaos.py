"""Kills station, broker and hub, and breaks their links, while the station scans."""

import random
import time
from collections import Counter
from contextlib import ExitStack, suppress
from typing import NamedTuple

from nirmill_agent.records.tables import reading
from nirmill_drivers.errors import InputError
from tests.support.cli import nirmill
from tests.support.hub import Hub
from tests.support.mosquitto import Mosquitto, Relay
from tests.support.station import Station, write_recording
from tests.support.tools import wait_until


class Outcome(NamedTuple):
    samples: list
    lost: int
    duplicated: int
    exports_are_equal: bool
    recovery_s: float


class Chaos:
    """Each fault strikes when the station has made its share of the results."""

    def __init__(self, folder, results, seed):
        self._folder, self._results, self._random = folder, results, random.Random(seed)

    def run(self, kills, link_faults, end_half_open):
        with ExitStack() as stack:
            self._build(stack)
            killers = (self._kill_station, self._broker.restart, self._kill_hub)
            faults = [killers[index % 3] for index in range(kills)]
            faults += [(self._cut, self._half_open)[index % 2] for index in range(link_faults)]
            self._random.shuffle(faults)
            for index, fault in enumerate(faults, 1):
                self._await_results(index * self._results // (len(faults) + 2))
                time.sleep(self._random.uniform(0, 0.05))
                fault()
            self._await_results(self._results * (len(faults) + 1) // (len(faults) + 2))
            self._last_blow(end_half_open)
            calm = time.monotonic()
            self._await_results(self._results)
            with suppress(AssertionError):
                self._hub.wait_for(self._results, timeout_s=120)
            return self._compare(time.monotonic() - calm)

    def _build(self, stack):
        self._broker = stack.enter_context(Mosquitto(self._folder))
        self._station_link = stack.enter_context(Relay(self._broker.port))
        self._hub_link = stack.enter_context(Relay(self._broker.port))
        self._hub = stack.enter_context(Hub(self._folder / "hub", self._hub_link.url)).start()
        station = Station(
            self._folder / "station",
            self._station_link.url,
            instrument={"driver": "replay", "path": "scans.csv"},
            scan={"trigger": "interval", "every_s": 0.01},
        )
        proteins = [self._random.uniform(9, 14) for _ in range(self._results)]
        write_recording(station.folder / "scans.csv", proteins)
        self._header, *self._rows = (station.folder / "scans.csv").read_text().splitlines(True)
        self._station = stack.enter_context(station).start()

    def _await_results(self, count):
        def has_them():
            assert self._station.process.poll() is None, self._station.log.read_text()
            assert self._hub.process.poll() is None, self._hub.log.read_text()
            with suppress(InputError):
                return self._made() >= count

        wait_until(has_them, f"the station's result {count}")

    def _made(self):
        with reading(self._station.data) as journal:
            return journal.execute("SELECT count(*) FROM results").fetchone()[0]

    def _kill_station(self):
        """The replay driver starts again at the top, so it gets only the rows that remain."""
        self._station.kill()
        if rest := self._rows[self._made() :]:
            (self._station.folder / "scans.csv").write_text("".join([self._header, *rest]))
        else:
            self._station.configure(scan={"trigger": "command"})
        self._station.launch()

    def _kill_hub(self):
        self._hub.kill().launch()

    def _cut(self):
        link = self._random.choice((self._station_link, self._hub_link))
        link.cut()
        time.sleep(self._random.uniform(0, 0.5))
        link.heal()

    def _half_open(self):
        self._random.choice((self._station_link, self._hub_link)).half_open()

    def _last_blow(self, half_open):
        """Swallow the last results. Half-open links then stay so until their ends notice."""
        for link in (self._station_link, self._hub_link):
            link.half_open()
        if not half_open:
            self._await_results(self._results)
            for link in (self._station_link, self._hub_link):
                link.cut()
                link.heal()

    def _compare(self, recovery_s):
        made, stored = (
            nirmill("export", part.data, "--spectra").stdout for part in (self._station, self._hub)
        )
        made_lines, stored_lines = Counter(made.splitlines()), Counter(stored.splitlines())
        return Outcome(
            samples=[row["sample"] for row in self._hub.export()],
            lost=(made_lines - stored_lines).total(),
            duplicated=(stored_lines - made_lines).total(),
            exports_are_equal=made == stored,
            recovery_s=recovery_s,
        )
