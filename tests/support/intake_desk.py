"""A station's parts and commands in this process, for long sequences that must run quickly."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

from nirmill_agent.protocol.commands import new_command
from nirmill_agent.protocol.results import Lot
from nirmill_agent.protocol.wire import Origin, decode, encode
from nirmill_agent.station.analysis.catalog import Catalog
from nirmill_agent.station.config.settings import load_config
from nirmill_agent.station.control.commands import Commands
from nirmill_agent.station.control.installer import Installer
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.journal.lineage import begin_run
from nirmill_agent.station.journal.store import Store
from nirmill_agent.station.outputs.plc import ModbusOutput
from nirmill_agent.station.outputs.registers import DECISIONS
from nirmill_agent.station.parts import assemble
from nirmill_drivers.driver import Driver, Identity, Reading, Span
from nirmill_drivers.errors import NirmillError
from tests.support.bench_driver import AXIS_NM, absorbance_of
from tests.support.intake import WHEAT
from tests.support.station import Station


class _Window(Driver):
    """Gives the reading that the test has put there."""

    recorded = True

    def __init__(self):
        self.reading = None

    def open(self, timeout_s):
        return Identity("B1", AXIS_NM)

    def read(self, subject, timeout_s):
        return self.reading


class Desk(Station):
    """Its one product is `WHEAT`, with the keys in ``rules`` replaced; None leaves one out."""

    def __init__(self, folder, for_plc="protein", **rules):
        super().__init__(folder, modbus={"values": [for_plc]})
        self._loop, self.parts = asyncio.new_event_loop(), None
        self._newest, self._revisions_read = {}, 0
        self.restart(**rules)

    def restart(self, others=(), **rules):
        self.stop()
        wheat = {key: rule for key, rule in (WHEAT | rules).items() if rule is not None}
        config = load_config(self.configure(products={"wheat": wheat, **dict(others)}).file)
        self.data.mkdir(exist_ok=True)
        journal = Journal(Store(self.data), Origin(site=config.site, station=config.station))
        journal.store.value("PRAGMA synchronous = OFF")
        begin_run(journal)
        self._window, catalog = _Window(), Catalog(config)
        self.parts = parts = assemble(config, catalog, journal, self._window, _Window)
        installer = Installer(parts)
        self._commands, self._modbus = (
            Commands(parts, installer),
            ModbusOutput(config.modbus, parts),
        )
        installer.record_changes()
        parts.pit.review()
        return self

    def stop(self):
        if self.parts:
            self.parts.optics.instrument.close()
            self.parts.journal.store.close()
            self.parts = None
        return self

    def __exit__(self, *exception):
        self.stop()
        self._loop.close()

    def ask(self, name, **arguments):
        payload = encode(new_command(None, **arguments))
        reply = self._loop.run_until_complete(self._commands.handle(name, payload, False))
        if not reply["ok"]:
            raise NirmillError(reply["message"])
        return decode(encode(reply), dict)

    def probe(self, protein=14, count=1, ago_s=0, **arguments):
        """Scan, and return the last result. A ``protein`` of None gives an invalid scan."""
        spectrum = absorbance_of(float("nan") if protein is None else protein)
        for _ in range(count):
            made = datetime.now(UTC) - timedelta(seconds=ago_s)
            doubts = arguments.pop("doubts", ())
            self._window.reading = Reading(AXIS_NM, spectrum, time=made, doubts=doubts)
            result = self.scan(**arguments)
        return result

    def take_file(self, age_s, **facts):
        """Record a watched file that has just appeared."""
        now, pipeline = time.monotonic(), self.parts.pipeline
        made = {"made": Span(now - age_s, now), "time": datetime.now(UTC) - timedelta(0, age_s)}
        reading = Reading(AXIS_NM, absorbance_of(14), **made, **facts)
        sample = pipeline.sampler._labelled([reading])
        self._loop.run_until_complete(pipeline._commit(sample, pipeline.analyse(sample)))

    def truck(self, sample, protein=14, count=3, ago_s=0, **tags):
        """Enter a load and probe it; return its key."""
        key = self.label(sample, **tags)["lot"]
        self.probe(protein, count, ago_s)
        return key

    def label(self, sample, once=False, retest=False, **tags):
        return self.ask("label", sample=sample, tags=tags, once=once, retest=retest)["data"]

    def tag(self, sample, **tags):
        return self.ask("tag", sample=sample, tags=tags)

    def correct(self, **arguments):
        return self.ask("correct", by="shift lead", why="a slip", **arguments)

    def settle(self, sample, decision="pass", **more):
        more |= {"decision": decision} if decision else {}
        return self.ask("settle", sample=sample, **{"by": "Ada", "why": "the oven"} | more)

    def outcome(self, key):
        lot = self.lots()[key]
        return lot["decision"], lot["grade"], lot["bin"]

    def value(self, key, name):
        return self.lots()[key]["values"][name]["value"]

    def lots(self):
        """By key, the newest revision of each lot that is not void."""
        with self.parts.journal.store.reading() as tables:
            new = tables.execute("SELECT message FROM lots WHERE id > ?", (self._revisions_read,))
            for (message,) in new:
                lot = decode(message, dict)
                assert decode(message, Lot).keys() == lot.keys()
                self._newest[lot["id"]] = lot
                self._revisions_read += 1
        return {key: lot for key, lot in self._newest.items() if lot["scans"]}

    def loads(self, *fields):
        return [tuple(lot.get(name) for name in fields) for lot in self.lots().values()]

    def plc(self):
        """Return decision, bin and age as the registers have them."""
        _, decision, bin_, age_s, *_ = self._modbus._read()
        return DECISIONS[decision], bin_, age_s
