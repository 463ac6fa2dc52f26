"""From the instrument's readings to absorbance, with all that is known against it."""

import numpy as np

from nirmill_agent.station.acquisition.instrument import Instrument
from nirmill_agent.station.acquisition.references import References
from nirmill_agent.station.acquisition.sample import Scans, classify, distance_au
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.config.settings import StationConfig
from nirmill_agent.station.journal.journal import Journal
from nirmill_drivers.arrays import Floats
from nirmill_drivers.driver import Reading, Subject
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

_SATURATED = Problem(
    "saturated",
    "the detector is saturated; lower the exposure or the gain, then renew the references",
)
_DARK = Problem(
    "too_dark",
    "too little light comes back; check that a sample covers the window, and that the lamp is on",
)


class Optics:
    def __init__(
        self, instrument: Instrument, journal: Journal, alarms: Alarms, config: StationConfig
    ) -> None:
        self.instrument = instrument
        self.references = References(instrument, journal, alarms, config.references)
        self.simulated = False
        self._store = journal.store
        self._alarms = alarms
        self._config = config

    @property
    def seen_range_nm(self) -> Floats | None:
        """The ends of this set-up's last scan, for drivers that cannot tell before they scan."""
        setup, *ends = self._store.recall("range", [None])
        return np.array(ends) if setup == self.references.setup else None

    @property
    def range_nm(self) -> list[float] | None:
        """The ends of the instrument's axis, if they are known."""
        stated = self.instrument.identity.wavelengths_nm if self.instrument.identity else None
        axis = self.seen_range_nm if stated is None else stated
        return None if axis is None else [float(axis[0]), float(axis[-1])]

    async def connect(self) -> None:
        identity = await self.instrument.connect()
        self.simulated = identity.simulated
        self.references.attach(identity)

    async def prepare(self) -> None:
        """Connect and review the references. With no operator, a simulation renews its own."""
        await self.connect()
        if self.simulated:
            for subject in self.references.faults():
                await self.take_reference(subject, new_lamp=False)
        self.references.review()

    async def take_reference(self, subject: Subject, new_lamp: bool) -> str:
        await self.connect()
        self.references.require_wanted(subject)
        reading = await self._read(subject)
        if reading is None:
            raise InputError("no_scan", "the instrument gave no scan; try again")
        return self.references.accept(subject, reading, new_lamp)

    async def read_sample(self, repeats: int) -> list[Reading]:
        """Return ``repeats`` readings, or none if the source has nothing new."""
        readings: list[Reading] = []
        while len(readings) < repeats:
            reading = await self._read("sample")
            if reading is None:
                return []
            readings.append(reading)
        return readings

    def scans(self, readings: list[Reading]) -> Scans:
        first = readings[0]
        converted = [self.references.absorbance(reading) for reading in readings]
        usable = [scan for scan in converted if scan is not None]
        doubts = list(self.references.faults().values())
        doubts += dict.fromkeys(doubt for reading in readings for doubt in reading.doubts)
        if len(usable) < len(readings):
            faults = doubts or [
                Problem("references_misfit", "the references do not fit this scan; take them again")
            ]
            usable = [np.full(len(first.wavelengths_nm), np.nan)]
        else:
            faults = self._light_faults(readings, usable)
        if len(usable) > 1 and not faults:
            spread_au = max(distance_au(scan, np.mean(usable, axis=0)) for scan in usable)
            if spread_au > self._config.scan.max_spread_au:
                doubts.append(
                    Problem(
                        "repeats_differ",
                        "the repeats differ by {spread_au:.3f} AU; mix and scan again",
                        spread_au=spread_au,
                    )
                )
        return Scans(
            first.wavelengths_nm,
            np.array(usable),
            serial=first.serial or self.instrument.own_serial,
            simulated=bool(first.simulated or self.simulated),
            reference=self.references.id,
            faults=faults,
            doubts=doubts,
        )

    def _light_faults(self, readings: list[Reading], scans: list[Floats]) -> list[str]:
        fault = None
        if any(reading.saturated for reading in readings):
            fault = _SATURATED
        elif self.references.needed:
            views = {classify(scan, self._config.scan.empty_absorbance) for scan in scans}
            if "empty" in views:
                fault = _DARK
            elif "white" in views:
                fault = Problem("white_tile", "the white tile is on the window; put a sample there")
        self._alarms.set("light", fault)
        return [fault] if fault else []

    async def _read(self, subject: Subject) -> Reading | None:
        reading = await self.instrument.read(subject)
        if reading is not None:
            ends = reading.wavelengths_nm[[0, -1]].tolist()
            self._store.remember("range", [self.references.setup, *ends])
        allowed, now_c = self._config.temperature, self.instrument.temperature_c
        fault = None
        if now_c is not None and not allowed.min_c <= now_c <= allowed.max_c:
            fault = Problem(
                "temperature",
                "the instrument is at {now_c:.0f} °C, outside {min_c:g} to {max_c:g} °C; "
                "check its ventilation, or move it",
                now_c=now_c,
                min_c=allowed.min_c,
                max_c=allowed.max_c,
            )
        self._alarms.set("temperature", fault)
        return reading
