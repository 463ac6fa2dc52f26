"""Dark and white references: their checks, their age, and the lamp trend that they reveal."""

import hashlib
from typing import TypedDict

import numpy as np

from nirmill_agent.protocol.health import ReferenceState
from nirmill_agent.protocol.wire import encode, timestamp
from nirmill_agent.station import clock
from nirmill_agent.station.acquisition.instrument import Instrument
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.config.settings import ReferenceConfig
from nirmill_agent.station.journal.journal import Journal
from nirmill_drivers.arrays import Floats
from nirmill_drivers.driver import Identity, Reading, Subject
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

REMEDIES = {
    "white": Problem(
        "take_white", "put the clean white tile on the window and take the white reference"
    ),
    "dark": Problem("take_dark", "block the light and take the dark reference"),
}
# Flour changes the white's shape as well as its level; a lamp that ages barely does.
_MAX_SHAPE_CHANGE_AU = 0.03
_MAX_DARK_CHANGE = 0.05
_MIN_LIT_SHARE = 0.9
# Below this, a white reference is little more than the detector's noise.
_MIN_SIGNAL_TO_NOISE = 10


class _Reference(TypedDict):
    counts: list[float]
    taken: clock.Moment
    temperature_c: float | None


class _Lamp(TypedDict):
    first: float
    last: float
    since: str


class _Stored(TypedDict):
    """The references of one instrument with one set of settings."""

    setup: str
    id: str | None
    scans: dict[str, _Reference]
    lamp: _Lamp | None


class References:
    """``needed`` names those that the instrument takes from the station, the dark one first."""

    def __init__(
        self, instrument: Instrument, journal: Journal, alarms: Alarms, config: ReferenceConfig
    ) -> None:
        self._instrument = instrument
        self._journal = journal
        self._alarms = alarms
        self._config = config
        self.needed: tuple[Subject, ...] = ()
        self._identity: Identity | None = None
        self._use(_Stored(setup="", id=None, scans={}, lamp=None))

    @property
    def setup(self) -> str:
        """Names the instrument together with its settings."""
        return self._stored["setup"]

    @property
    def id(self) -> str | None:
        """Names the present pair of references; None where there is none."""
        return self._stored["id"]

    @property
    def lamp_level(self) -> float | None:
        """The white level as a share of the first with this lamp."""
        return _level_of(self._stored["lamp"])

    @property
    def lamp_since(self) -> str | None:
        return self._stored["lamp"]["since"] if self._stored["lamp"] else None

    def attach(self, identity: Identity) -> None:
        """Use the stored references only if they are of this instrument, set up the same way."""
        if identity is self._identity:
            return
        self._identity = identity
        self.needed = tuple(sorted(identity.references))
        axis = [] if identity.wavelengths_nm is None else identity.wavelengths_nm.round(3).tolist()
        setup = _digest([identity.serial, sorted(map(str, identity.settings.items())), axis])
        empty = _Stored(setup=setup, id=None, scans={}, lamp=None)
        stored: _Stored = self._journal.store.recall("references", empty)
        self._use(stored if stored["setup"] == setup else empty)

    def faults(self) -> dict[Subject, str]:
        """Say what is wrong with each reference that must be taken again, the dark one first."""
        return {
            subject: Problem(
                "reference_unusable",
                "the {subject} reference {fault}; {remedy}",
                subject=subject,
                fault=fault,
                remedy=REMEDIES[subject],
            )
            for subject in self.needed
            if (fault := self._fault(subject))
        }

    def review(self) -> None:
        """Bring the alarms up to date."""
        self._alarms.set("reference", next(iter(self.faults().values()), None))
        level = self.lamp_level
        dim = Problem(
            "lamp_dim",
            "the lamp is down to {level:.0%}; replace it, then take a reference for a new lamp",
            level=level or 0,
        )
        is_dim = level is not None and level < self._config.min_lamp_level
        self._alarms.set("lamp", dim if is_dim else None)

    def states(self) -> dict[str, ReferenceState]:
        scans = self._stored["scans"]
        return {
            subject: ReferenceState(
                age_s=clock.age_s(scans[subject]["taken"]) if subject in scans else None,
                max_age_s=self._config.max_age_s,
                valid=self._fault(subject) is None,
            )
            for subject in self.needed
        }

    def absorbance(self, reading: Reading) -> Floats | None:
        """Return -log10((sample - dark) / (white - dark)), or None without references."""
        if not self.needed:
            return np.asarray(reading.values, dtype=np.float64)
        if self._white is None or self._white.shape != reading.values.shape:
            return None
        with np.errstate(divide="ignore", invalid="ignore"):
            absorbance = np.log10(self._white) - np.log10(reading.values - self._dark)
        return np.where(np.isfinite(absorbance), absorbance, np.nan)

    def require_wanted(self, subject: Subject) -> None:
        if subject not in self.needed:
            raise InputError(
                "reference_not_needed",
                "this instrument needs no {subject} reference from the station",
                subject=subject,
            )
        if subject == "white" and "dark" in self.needed and "dark" not in self._stored["scans"]:
            raise InputError("dark_first", "block the light and take the dark reference first")

    def accept(self, subject: Subject, reading: Reading, new_lamp: bool) -> str:
        """Record a plausible reference and describe it; for any other, keep the old one."""
        if objection := self._objection(subject, reading, new_lamp):
            refusal = Problem(
                "reference_refused",
                "the {subject} reference was refused: {objection}",
                subject=subject,
                objection=objection,
            )
            self._alarms.notice("reference_refused", refusal)
            raise InputError(refusal)
        scans = self._stored["scans"] | {
            subject: _Reference(
                counts=reading.values.tolist(),
                taken=clock.now(),
                temperature_c=self._instrument.temperature_c,
            )
        }
        lamp = self._stored["lamp"]
        message = Problem("reference_taken", "the {subject} reference was taken", subject=subject)
        if subject == "white":
            level = float(np.mean(reading.values - self._dark))
            if lamp is None or new_lamp:
                lamp = _Lamp(first=level, last=level, since=timestamp())
            lamp = {**lamp, "last": level}
            share = _level_of(lamp)
            left = Problem("lamp_at", "the lamp is at {share:.0%} of its first level", share=share)
            message = Problem.joined("; ", [message, left])
        elif new_lamp:
            # The old white goes too, so that an operator can replace a pair that is itself wrong.
            scans, lamp = {subject: scans[subject]}, None
        counts = {name: scan["counts"] for name, scan in scans.items()}
        pair_id = _digest([counts, timestamp()]) if len(scans) == len(self.needed) else None
        stored = _Stored(setup=self.setup, id=pair_id, scans=scans, lamp=lamp)
        event = self._journal.draft_event(
            "reference",
            "new_lamp" if new_lamp else subject,
            message,
            reference=pair_id,
            lamp_level=_level_of(lamp),
            temperature_c=self._instrument.temperature_c,
            wavelengths_nm=reading.wavelengths_nm.tolist(),
            counts=counts,
        )
        self._journal.add_events([event], references=stored)
        self._use(stored)
        return message

    def _use(self, stored: _Stored) -> None:
        self._stored = stored
        counts = {name: np.array(scan["counts"]) for name, scan in stored["scans"].items()}
        self._dark: Floats = counts.get("dark", np.zeros(1))
        self._white: Floats | None = counts["white"] - self._dark if "white" in counts else None

    def _fault(self, subject: Subject) -> str | None:
        scan = self._stored["scans"].get(subject)
        if scan is None:
            return Problem("reference_missing", "is missing for this instrument and its settings")
        age_s = clock.age_s(scan["taken"])
        if age_s is None:
            return Problem(
                "reference_age_unknown",
                "is of unknown age, because the clock was not synchronised across a reboot",
            )
        if age_s > self._config.max_age_s:
            return Problem("reference_expired", "has expired")
        then_c, now_c = scan["temperature_c"], self._instrument.temperature_c
        drift_c = 0.0 if now_c is None or then_c is None else abs(now_c - then_c)
        if drift_c > self._config.max_drift_c:
            return Problem(
                "reference_temperature",
                "has expired, as the temperature moved over {max_drift_c:g} °C",
                max_drift_c=self._config.max_drift_c,
            )
        return None

    def _objection(self, subject: Subject, reading: Reading, new_lamp: bool) -> str | None:
        if reading.saturated or not np.isfinite(reading.values).all():
            return Problem(
                "reference_saturated", "the detector is saturated; lower the exposure or the gain"
            )
        signal, before = reading.values - self._dark, None if new_lamp else self._white
        if subject == "dark":
            if before is not None and abs(signal.mean()) > _MAX_DARK_CHANGE * before.mean():
                return Problem(
                    "dark_unlike_last",
                    "it is unlike the last one; {remedy}",
                    remedy=REMEDIES["dark"],
                )
            return None
        if np.mean(signal > 0) < _MIN_LIT_SHARE or _signal_to_noise(signal) < _MIN_SIGNAL_TO_NOISE:
            return Problem(
                "white_too_dark",
                "there is too little light; check the lamp, then {remedy}",
                remedy=REMEDIES["white"],
            )
        return None if before is None else self._change(signal, before)

    def _change(self, signal: Floats, before: Floats) -> str | None:
        level = float(signal.mean() / before.mean())
        lit = (signal > 0) & (before > 0)
        change_au = np.log10(signal[lit] / before[lit])
        low, high = np.quantile(change_au, [0.05, 0.95])
        if abs(level - 1) <= self._config.max_change and high - low <= _MAX_SHAPE_CHANGE_AU:
            return None
        return Problem(
            "white_unlike_last",
            "it is unlike the last one (level {level:.0%}, shape off by {shape_au:.3f} AU); "
            "clean the window and the tile, and try again; "
            "after a lamp change, take it as the reference for a new lamp",
            level=level,
            shape_au=high - low,
        )


def _level_of(lamp: _Lamp | None) -> float | None:
    return lamp["last"] / lamp["first"] if lamp else None


def _signal_to_noise(signal: Floats) -> float:
    # Light varies smoothly over the channels, so second differences hold little but noise.
    noise = float(np.median(np.abs(np.diff(signal, 2)))) if len(signal) > 2 else 0.0
    return float(np.median(signal)) / max(noise, 1e-12)


def _digest(content: object) -> str:
    return hashlib.sha256(encode(content)).hexdigest()[:8]
