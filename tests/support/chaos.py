"""Kills station, broker, hub and database, and breaks their links, while the station scans."""

import json
import os
import random
import sqlite3
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple
from unittest.mock import patch

from tests.support.cli import nirmill, rows
from tests.support.hub import Hub
from tests.support.mosquitto import Mosquitto, Relay
from tests.support.postgresql import PASSWORD, PostgreSQL
from tests.support.station import Station, write_recording
from tests.support.tools import wait_until

PROBES = 3


def truck(row):
    return f"T{row // PROBES:05}"


class Outcome(NamedTuple):
    """``lost`` and ``duplicated`` count results, and every revision of every lot."""

    samples: list
    lots: list
    lost: int
    duplicated: int
    exports_are_equal: bool
    recovery_s: float


class Chaos:
    """Each fault strikes when the station has made its share of the results, three to a lot."""

    def __init__(self, folder, results, seed, postgresql=False):
        self._database = PostgreSQL() if postgresql else None
        self._folder, self._results, self._random = folder, results, random.Random(seed)

    def run(self, kills, link_faults, end_half_open):
        with ExitStack() as stack:
            self._build(stack)
            killers = [self._kill_station, self._broker.restart, self._kill_hub]
            killers += [self._kill_database] if self._database else []
            faults = [killers[index % len(killers)] for index in range(kills)]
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
                wait_until(lambda: self._hub.count("lots") >= self._made("lots"), timeout_s=120)
            return self._compare(time.monotonic() - calm)

    def _build(self, stack):
        self._broker = stack.enter_context(Mosquitto(self._folder))
        self._station_link = stack.enter_context(Relay(self._broker.port))
        self._hub_link = stack.enter_context(Relay(self._broker.port))
        options = ["--no-pages"]
        if self._database:
            stack.enter_context(patch.dict(os.environ, NIRMILL_DATABASE_PASSWORD=PASSWORD))
            options += ["--database", stack.enter_context(self._database).new_database()]
        hub = Hub(self._folder / "hub", self._hub_link.url, *options)
        self._hub = stack.enter_context(hub).start()
        station = Station(
            self._folder / "station",
            self._station_link.url,
            instrument={"driver": "replay", "path": "scans.csv"},
            scan={"trigger": "interval", "every_s": 0.01},
            products={"wheat": {"models": ["protein.onnx"], "lot": {"scans": PROBES}}},
        )
        loads = [self._random.uniform(9, 14) for _ in range(0, self._results, PROBES)]
        proteins = [loads[row // PROBES] + row % PROBES / 100 for row in range(self._results)]
        write_recording(station.folder / "scans.csv", proteins)
        self._header, *lines = (station.folder / "scans.csv").read_text().splitlines(True)
        self._rows = [f"{truck(row)},{line.partition(',')[2]}" for row, line in enumerate(lines)]
        (station.folder / "scans.csv").write_text("".join([self._header, *self._rows]))
        self._station = stack.enter_context(station).start()

    def _await_results(self, count):
        def has_them():
            assert self._station.process.poll() is None, self._station.log.read_text()
            assert self._hub.process.poll() is None, self._hub.log.read_text()
            with suppress(sqlite3.Error):
                return self._made() >= count

        wait_until(has_them, f"the station's result {count}")

    def _made(self, table="results"):
        uri = f"file:{self._station.data}/journal.db?mode=ro"
        with closing(sqlite3.connect(uri, uri=True)) as journal:
            return journal.execute(f"SELECT count(*) FROM {table}").fetchone()[0]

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

    def _kill_database(self):
        # A hub that is still starting gives up without its database, and systemd starts it again.
        self._hub.wait_for_log("collecting from")
        self._database.kill().start()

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
            nirmill("export", at, "--spectra") for at in (self._station.data, self._hub.source)
        )
        hub_lots = [json.loads(lot) for (lot,) in self._hub.query("SELECT message FROM lots")]
        made_all, stored_all = (
            Counter([*export.stdout.splitlines(), *map(json.dumps, lots)])
            for export, lots in ((made, self._station.messages("lots")), (stored, hub_lots))
        )
        lots = self._hub.export("--lots")
        return Outcome(
            samples=[row["sample"] for row in rows(stored)],
            lots=[row["sample"] for row in lots],
            lost=(made_all - stored_all).total(),
            duplicated=(stored_all - made_all).total(),
            exports_are_equal=made.stdout == stored.stdout
            and lots == self._station.export("--lots"),
            recovery_s=recovery_s,
        )
