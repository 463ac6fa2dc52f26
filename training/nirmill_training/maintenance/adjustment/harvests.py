"""Learns each harvest's correction, interval, guards and check from a model's lab samples.

The samples are sorted into groups that share an error. Those that the calibration's own checks
cover show drift, of the instrument or the lab, and are one group whatever their harvest. Every
other harvest is a group of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import compress
from typing import NamedTuple

import numpy as np

from nirmill_agent.model.card import OTHER_HARVESTS, Card, Check, HarvestSlots, slot_of
from nirmill_agent.model.checks import (
    CHECK_LASTS,
    SAMPLES_TO_CHECK,
    check_from,
    cover_of,
    harvests_checked_by,
)
from nirmill_agent.model.harvest import When, year_in
from nirmill_agent.model.prediction import COVERAGE_FACTOR
from nirmill_drivers.arrays import Floats, Indices
from nirmill_drivers.audience import note
from nirmill_training.data.lab_screening import FEWEST_TO_JUDGE
from nirmill_training.data.targets import mixing, targets_of
from nirmill_training.maintenance.adjustment.conditioning import Prior, TargetFit, learn
from nirmill_training.maintenance.adjustment.instrument_biases import InstrumentBiases
from nirmill_training.maintenance.adjustment.lab_scans import LabScans, ScanFacts, Unadjusted
from nirmill_training.maintenance.adjustment.provenance import ordered_since
from nirmill_training.maintenance.evidence import Evidence, by_sample, is_odd, is_spike, with_values
from nirmill_training.model_file.fleet import Fleet
from nirmill_training.model_file.harvest_stage import CHECKED_SLOT, HarvestStage, Recentring, Slot
from nirmill_training.model_file.output_stage import RegressionStage
from nirmill_training.validation.error_model import ErrorModel, value_coefficients
from nirmill_training.validation.folds import link, n_groups
from nirmill_training.validation.guard_limits import harvest_judging, ordinary_from
from nirmill_training.validation.guards import Guard
from nirmill_training.validation.leverage import Quadratic
from nirmill_training.wording import listing

#: A guard's limit, as a multiple of the distance that nine scans in ten stay within.
LIMIT_PER_ORDINARY = 2.5
# The drift watch takes this multiple of a few scans' 90% point as ordinary.
_DRIFT_WATCH_ROOM = 1.5
# No harvest widens a guard's limit by more than this factor.
_MOST_ROOM = 10.0
# A typo or two among the ten must not undo a check.
_LEAST_KEPT = 8


class GuardUpdate(NamedTuple):
    """A harvest's recentring, its scans' ``distances`` after that, and the guards' ``limits``."""

    recentring: Recentring
    distances: Floats
    limits: Floats

    def applied_to(self, slot: Slot, is_checked: bool) -> Slot:
        """Return the slot with guards that accept this harvest.

        A checked harvest loses the room of an unknown one, which another grain could pass through.
        """
        judging = harvest_judging(self.limits, is_checked=True) if is_checked else slot.judging
        needed = LIMIT_PER_ORDINARY * ordinary_from(self.distances @ judging) / self.limits
        return replace(
            slot,
            recentring=self.recentring,
            judging=judging / np.clip(needed, 1, _MOST_ROOM),
            ordinary=np.maximum(slot.ordinary, _DRIFT_WATCH_ROOM * ordinary_from(self.distances)),
        )


@dataclass(frozen=True, eq=False)
class Group:
    """Lab samples that share an error, and what they have shown.

    Attributes
    ----------
    rows : its place among all lab samples
    fits : of the reported targets with enough values, by column
    checks : for each of its harvests; one may be for no target yet
    """

    is_drift: bool
    rows: Indices
    evidence: Evidence
    features: Floats
    guards: GuardUpdate
    fits: Mapping[int, TargetFit]
    checks: Mapping[str, Check]


class GroupLearner:
    """Has a row for each lab sample on each instrument.

    Attributes
    ----------
    biases : those of the instruments against each other
    evidence : the lab's values beside the unadjusted model's readings, corrected by those biases
    """

    def __init__(self, fleet: Fleet, base: Unadjusted, scans: LabScans) -> None:
        self._stored, self._base = fleet.stored, base
        # An order says that the lab reads otherwise, so it holds for the lab's earlier values too.
        given = scans.lab + ordered_since(fleet.stored.card)[[it.revision for it in scans.facts]]
        instruments = np.array([it.instrument for it in scans.facts])
        self._scan_keys = link(it.key for it in scans.facts)
        self._scan_deviations = scans.features[:, : -1 - given.shape[1]]
        self._scan_rooms = np.array([fleet.row(it).room for it in instruments])

        first, (self._features, given) = by_sample(
            self._scan_keys, instruments, scans.features, given
        )
        self._facts = [scans.facts[row] for row in first]
        self._added_errors = np.array([fleet.card(it)["errors"] for it in instruments[first]])
        covering = np.array(list(map(self._covering, self._facts)))
        # A sample that states neither a harvest nor a date goes by the day of its arrival.
        stated = harvests_checked_by([When(it.harvest, it.day) for it in self._facts])
        harvests = np.where(covering == OTHER_HARVESTS, stated, covering)
        is_drift = (covering != OTHER_HARVESTS) | np.isin(harvests, base.first_harvests)
        self._group_names = np.where(is_drift, OTHER_HARVESTS, harvests)

        nir, widths = self._unadjusted_readings(covering)
        evidence = Evidence(
            card=fleet.stored.card,
            samples=np.array([it.sample for it in self._facts]),
            keys=self._scan_keys[first],
            instruments=instruments[first],
            harvests=harvests,
            nir=nir,
            widths=widths,
            given=given,
        )
        self.biases = InstrumentBiases.of(fleet, self._facts, self._periods(), evidence.lab - nir)
        self.evidence = replace(evidence, nir=nir + self.biases.means[self.biases.state_of])

    def groups(self) -> list[Group]:
        """Return those with enough samples, the latest last."""
        teaches, names = np.array([it.may_teach for it in self._facts]), self._group_names
        found = (np.flatnonzero(teaches & (names == it)) for it in np.unique(names[teaches]))
        fresh = map(self._freshest, found)
        enough = [rows for rows in fresh if n_groups(self.evidence.keys[rows]) >= FEWEST_TO_JUDGE]
        return list(map(self._group, sorted(enough, key=self._newness)))

    def _periods(self) -> Indices:
        """Number the periods from the oldest. Each is a group's samples within a check's time."""
        named = list(zip(self._group_names.tolist(), (it.day for it in self._facts), strict=True))
        last = dict(sorted(named))
        periods = link((name, (last[name] - day) // CHECK_LASTS) for name, day in named)
        order = sorted(
            np.unique(periods), key=lambda it: self._newness(np.flatnonzero(periods == it))
        )
        return np.argsort(order)[periods]

    def _covering(self, facts: ScanFacts) -> str:
        """Name the harvest whose check from training covers a sample, if there is one."""
        is_placed = not facts.scanned and year_in(facts.harvest)
        cover = cover_of(self._base.checks, When(facts.harvest, None if is_placed else facts.day))
        return cover.harvest if cover.checked else OTHER_HARVESTS

    def _unadjusted_readings(self, covering: Iterable[str]) -> tuple[Floats, Floats]:
        """Return the values, and the half widths that they have without a check."""
        head, stage = self._stored.stage, self._base.stage
        assert isinstance(head, RegressionStage)
        rows = zip(self._features, covering, strict=True)
        corrections = [features @ stage.slot(harvest).correction for features, harvest in rows]
        values = head.values(self._features[:, self._scan_deviations.shape[1] : -1] + corrections)
        floor = head.width_floor + (COVERAGE_FACTOR * self._added_errors) ** 2
        return values, np.sqrt(stage.slot(OTHER_HARVESTS).widths(self._features) + floor)

    def _freshest(self, rows: Indices) -> Indices:
        """Keep the samples of one check's time, or as many older ones as a check needs."""
        days = sorted({self._facts[row].key: self._facts[row].day for row in rows}.values())
        since = min(days[-1] - CHECK_LASTS, days[-SAMPLES_TO_CHECK:][0])
        return rows[[self._facts[row].day >= since for row in rows]]

    def _newness(self, rows: Indices) -> tuple[int, date, int]:
        """Order groups by the crop year, then the day, then the arrival of their middle sample."""
        samples = zip(rows, (self._facts[row] for row in rows), strict=True)
        ages = sorted((year_in(it.harvest) or it.day.year, it.day, row) for row, it in samples)
        return ages[len(rows) // 2]

    def _group(self, rows: Indices) -> Group:
        is_drift = bool(self._group_names[rows[0]] == OTHER_HARVESTS)
        rows, guards = self._screened(rows)
        evidence, features = self.evidence.take(rows), self._features[rows]
        evidence.require_sense({})
        _note_mistyped(evidence)
        is_new, fits = not is_drift or bool(self._base.first_harvests), {}
        for column, model in enumerate(_error_models(evidence.card, self._base.stage)):
            shortfalls = evidence.lab[:, column] - evidence.nir[:, column]
            known = np.isfinite(shortfalls)
            if n_groups(evidence.keys[known]) >= FEWEST_TO_JUDGE:
                prior = Prior.of(model, is_new, self._base.frees_slope)
                added = self._added_errors[rows[known], column]
                fits[column] = learn(model, prior, features[known], shortfalls[known], added)
        checks = dict(_checks(evidence, [self._facts[row] for row in rows]))
        return Group(is_drift, rows, evidence, features, guards, fits, checks)

    def _screened(self, rows: Indices) -> tuple[Indices, GuardUpdate]:
        """Return the samples without a spike, and the guards' update from the ordinary scans."""
        keys, names = self.evidence.keys[rows], self.evidence.samples[rows]
        scans = np.flatnonzero(np.isin(self._scan_keys, keys))
        # About the median, which the odd scans cannot move.
        _, distances, limits = self._guard_update(scans, np.median)
        odd = is_odd(distances, limits)
        # An odd sample's leverage makes its value count for little, but a spike is no sample.
        is_spiked = np.isin(keys, self._scan_keys[scans[odd & is_spike(distances)]])
        if is_spiked.any():
            note(f"Left out for a spike in the scan: {listing(sorted(names[is_spiked]))}")
        if flagged := sorted(names[np.isin(keys, self._scan_keys[scans[odd]]) & ~is_spiked]):
            note(f"Unlike all other scans, so still flagged: {listing(flagged)}")
        return rows[~is_spiked], self._guard_update(scans[~odd | odd.all()], np.mean)

    def _guard_update(self, scans: Indices, average: Callable[..., Floats]) -> GuardUpdate:
        guard, deviations = Guard.from_file(self._stored.constants), self._scan_deviations[scans]
        centre = average(deviations, axis=0)
        recentring = Recentring(centre, guard.gauge(centre))
        distances = guard.distances(recentring.apply(deviations))[0] / self._scan_rooms[scans]
        return GuardUpdate(recentring, distances, self._stored.stage.limits)


def _error_models(card: Card, stage: HarvestStage) -> Iterator[ErrorModel]:
    """Read each target's error model back from the checked interval that training wrote."""
    derive = mixing(targets_of(card))
    for target, width, of_fitted in zip(
        card["targets"].values(), stage.slots[CHECKED_SLOT].squared_widths, derive.T, strict=True
    ):
        it = target["error_model"]
        leverage = (width * (it["reach"] * it["noise"]) ** -2).plus(-1)
        n_deviations = len(width.diagonal) - len(derive) - 1
        spread = target["validation"]["lab_spread"]
        value = value_coefficients(n_deviations, of_fitted, it["lab_mean"], spread)
        yield ErrorModel(leverage, value, it["noise"], it["reach"], it["harvest_scale"])


def _note_mistyped(evidence: Evidence) -> None:
    for (target, found), given in zip(evidence.screenings.items(), evidence.given.T, strict=True):
        if values := with_values(evidence.samples, given, found.is_mistyped):
            note(
                f"Left out '{target}' of {values}: too far from what the other samples show. "
                "Check scan and lab value; a corrected value replaces this one."
            )


def _checks(evidence: Evidence, facts: Sequence[ScanFacts]) -> Iterator[tuple[str, Check]]:
    """A sample that states neither a harvest nor a date checks nothing."""
    is_placed = np.array([it.may_check and it.when != When() for it in facts])
    for name in dict.fromkeys(evidence.harvests.tolist()):
        is_own, days = evidence.harvests == name, {}
        for column, target in enumerate(evidence.card["targets"]):
            counts = is_own & is_placed & np.isfinite(evidence.entered[:, column])
            sound = compress(facts, counts & np.isfinite(evidence.lab[:, column]))
            kept = {it.key: it.day for it in sound}
            if n_groups(evidence.keys[counts]) >= SAMPLES_TO_CHECK and len(kept) >= _LEAST_KEPT:
                days[target] = list(kept.values())
        yield name, check_from([it.when for it in compress(facts, is_own)], days, False)


def adjusted(
    base: Unadjusted, groups: Sequence[Group], targets: Sequence[str]
) -> tuple[HarvestStage, dict[str, Check], dict[str, Indices]]:
    """Return the new stage, the checks, and the lab samples behind each harvest's correction.

    ``groups`` has the latest last. A harvest that nothing is known of follows that one: its grain
    may be the same under another name, as after New Year, and a drifted instrument stays drifted.
    """
    latest_first, drift = list(reversed(groups)), [it for it in groups if it.is_drift]
    unchecked, checks = base.stage.slot(OTHER_HARVESTS), dict(base.checks)
    # For each harvest: the slot to start from, and the groups to learn from, its own first.
    sources = {name: (base.stage.slot(name), drift) for name in checks}
    for group in groups:
        for name, check in group.checks.items():
            if group.is_drift and name in base.checks:
                checks[name] = _renewed(checks[name], check)
            else:
                # Taken out first, so that the latest check stands last.
                checks.pop(name, None)
                checks[name], sources[name] = check, (unchecked, [group, *latest_first])
    sources[OTHER_HARVESTS] = unchecked, latest_first

    slots, positions, made = list(base.stage.slots), {}, dict[object, Slot]()
    for name, (slot, teachers) in sources.items():
        if teachers:
            checked = tuple(name in checks and it in checks[name]["days"] for it in targets)
            own = None if name == OTHER_HARVESTS else teachers[0]
            # Harvests that would get equal slots share one.
            if (key := (slot, own, checked)) not in made:
                made[key] = _corrected(slot, teachers, own, checked)
                slots.append(made[key])
            slot = made[key]
        positions[name] = slots.index(slot)
    taught_by = {name: teachers[0].rows for name, (_, teachers) in sources.items() if teachers}
    return HarvestStage(slots, positions), checks, taught_by


def by_slot(taught_by: Mapping[str, Indices], slots: HarvestSlots | None) -> list[Indices | None]:
    """Return the lab samples behind each slot's correction, or None where it has none."""
    if slots is None:
        return [None]
    found = {slot_of(slots, harvest): rows for harvest, rows in taught_by.items()}
    return list(map(found.get, range(len(slots["ordinary"]))))


def _renewed(check: Check, later: Check) -> Check:
    days = check["days"] | {
        name: max(day, check["days"].get(name, "")) for name, day in later["days"].items()
    }
    return check | {
        "days": days,
        "is_from_training": check["is_from_training"] and not later["days"],
    }


def _corrected(
    slot: Slot, teachers: Sequence[Group], own: Group | None, checked: Sequence[bool]
) -> Slot:
    """Each target takes its fit from the first of the ``teachers`` that has one."""
    correction, widths = slot.correction.copy(), list(slot.squared_widths)
    for column, is_checked in enumerate(checked):
        if (group := next((it for it in teachers if column in it.fits), None)) is None:
            continue
        fit = group.fits[column]
        # The differences that follow the fitted targets are derived from the corrected values.
        if column < correction.shape[1]:
            correction[:, column] += fit.correction
        widths[column] = (
            fit.squared_width if is_checked else widths[column] * max(1.0, fit.noise_growth)
        )
        if group is not own and not group.is_drift:
            # Another harvest's correction may be wrong for this one by all of its size.
            widths[column] += Quadratic.along(fit.correction, COVERAGE_FACTOR**2)
    corrected = replace(slot, correction=correction, squared_widths=widths)
    return teachers[0].guards.applied_to(corrected, any(checked))
