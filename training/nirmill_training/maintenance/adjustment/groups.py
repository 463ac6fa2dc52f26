"""Sorts a model's lab samples into groups that share an error, and learns each group's.

Samples that the calibration's own checks cover show drift, of the instrument or the lab. They are
one group, whatever their harvest. Every other harvest is a group of its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import compress

import numpy as np

from nirmill_agent.model.card import OTHER_HARVESTS, Check
from nirmill_agent.model.checks import (
    CHECK_LASTS,
    SAMPLES_TO_CHECK,
    check_from,
    cover_of,
    harvests_checked_by,
)
from nirmill_agent.model.harvest import When, year_in
from nirmill_agent.model.prediction import NORMAL_REACH
from nirmill_drivers.arrays import Floats, Indices
from nirmill_drivers.audience import note
from nirmill_training.data.lab_screening import FEWEST_TO_JUDGE
from nirmill_training.maintenance.adjustment.by_order import ordered_since
from nirmill_training.maintenance.adjustment.conditioning import Learnt, Prior, learn
from nirmill_training.maintenance.adjustment.instrument_biases import InstrumentBiases
from nirmill_training.maintenance.adjustment.memory import Label, LabScans, Unadjusted
from nirmill_training.maintenance.adjustment.teaching import Taught, odd_scans, teach
from nirmill_training.maintenance.evidence import Evidence, by_sample, is_spike, with_values
from nirmill_training.model_file.error_models import error_models
from nirmill_training.model_file.fleet import Fleet
from nirmill_training.model_file.output_stage import RegressionStage
from nirmill_training.validation.folds import link, n_groups
from nirmill_training.validation.guards import Guard
from nirmill_training.wording import listing

# A typo or two among the ten must not undo a check.
_LEAST_KEPT = 8


@dataclass(frozen=True, eq=False)
class Group:
    """
    Attributes
    ----------
    rows : its place among all lab samples
    lessons : of the reported targets with enough values, by column
    checks : for each of its harvests; one may be for no target yet
    """

    is_drift: bool
    rows: Indices
    evidence: Evidence
    features: Floats
    taught: Taught
    lessons: Mapping[int, Learnt]
    checks: Mapping[str, Check]


def harvests_of(labels: Sequence[Label]) -> list[str]:
    """Name each scan's harvest. One that states neither a name nor a date goes by its arrival."""
    return harvests_checked_by([When(it.harvest, it.day) for it in labels])


class GroupLearner:
    """Its ``evidence`` has the readings from before any adjustment, but for the ``biases``."""

    def __init__(self, fleet: Fleet, base: Unadjusted, scans: LabScans) -> None:
        self._stored = stored = fleet.stored
        self._base, self._scans = base, scans
        self._keys = link(it.key for it in scans.labels)
        # An order says that the lab now reads otherwise, so it holds for its earlier values too.
        given = scans.lab + ordered_since(stored.card)[[it.revision for it in scans.labels]]
        instruments = np.array([it.instrument for it in scans.labels])
        first, (self._features, given) = by_sample(self._keys, instruments, scans.features, given)
        self._labels = [scans.labels[row] for row in first]
        self._rooms = np.array([fleet.row(it).room for it in instruments])
        self._added = np.array([fleet.card(it)["errors"] for it in instruments[first]])
        self._n_deviations = scans.features.shape[1] - given.shape[1] - 1
        covering = np.array(list(map(self._covering, self._labels)))
        harvests = np.where(covering == OTHER_HARVESTS, harvests_of(self._labels), covering)
        self._is_drift = (covering != OTHER_HARVESTS) | np.isin(harvests, base.first_harvests)
        self._names = np.where(self._is_drift, OTHER_HARVESTS, harvests)
        names = np.array([it.sample for it in self._labels])
        facts = names, self._keys[first], instruments[first], harvests
        evidence = Evidence(stored.card, *facts, *self._readings(covering), given)
        shortfalls = evidence.lab - evidence.nir
        self.biases = InstrumentBiases.of(fleet, self._labels, self._periods(), shortfalls)
        self.evidence = replace(
            evidence, nir=evidence.nir + self.biases.means[self.biases.state_of]
        )

    def groups(self) -> list[Group]:
        """Return those with enough samples, the latest last."""
        teaches = np.array([it.may_teach for it in self._labels])
        found = (np.flatnonzero(teaches & (self._names == it)) for it in np.unique(self._names))
        fresh = (self._freshest(rows) for rows in found if len(rows))
        enough = [rows for rows in fresh if n_groups(self.evidence.keys[rows]) >= FEWEST_TO_JUDGE]
        return list(map(self._group, sorted(enough, key=self._newness)))

    def _periods(self) -> Indices:
        """Number the samples of one group and one check's time, counted back from its last."""
        named = list(zip(self._names.tolist(), (it.day for it in self._labels), strict=True))
        last = dict(sorted(named))
        return link((name, (last[name] - day) // CHECK_LASTS) for name, day in named)

    def _covering(self, label: Label) -> str:
        is_placed = not label.scanned and year_in(label.harvest)
        cover = cover_of(self._base.checks, When(label.harvest, None if is_placed else label.day))
        return cover.harvest if cover.checked else OTHER_HARVESTS

    def _readings(self, covering: Iterable[str]) -> tuple[Floats, Floats]:
        """Return the unadjusted model's values, and its unchecked half widths."""
        head, stage = self._stored.stage, self._base.stage
        assert isinstance(head, RegressionStage)
        rows = zip(self._features, covering, strict=True)
        corrections = [features @ stage.slot(harvest).correction for features, harvest in rows]
        values = head.values(self._features[:, self._n_deviations : -1] + corrections)
        floor = head.width_floor + (NORMAL_REACH * self._added) ** 2
        return values, np.sqrt(stage.slot(OTHER_HARVESTS).widths(self._features) + floor)

    def _freshest(self, rows: Indices) -> Indices:
        """Keep the samples of one check's time, or as many older ones as a check needs."""
        days = sorted({self._labels[row].key: self._labels[row].day for row in rows}.values())
        since = min(days[-1] - CHECK_LASTS, days[-SAMPLES_TO_CHECK:][0])
        return rows[[self._labels[row].day >= since for row in rows]]

    def _newness(self, rows: Indices) -> tuple[int, date, int]:
        """By its middle sample's crop year, then its day, then its arrival."""
        labels = zip(rows, (self._labels[row] for row in rows), strict=True)
        ages = sorted((year_in(it.harvest) or it.day.year, it.day, row) for row, it in labels)
        return ages[len(rows) // 2]

    def _group(self, rows: Indices) -> Group:
        is_drift = bool(self._is_drift[rows[0]])
        rows, taught = self._without_spikes(rows)
        evidence, features = self.evidence.take(rows), self._features[rows]
        evidence.require_sense({})
        _note_mistyped(evidence)
        is_new, lessons = not is_drift or bool(self._base.first_harvests), {}
        for column, model in enumerate(error_models(evidence.card, self._base.stage)):
            shortfalls = evidence.lab[:, column] - evidence.nir[:, column]
            if n_groups(evidence.keys[known := np.isfinite(shortfalls)]) >= FEWEST_TO_JUDGE:
                prior = Prior.of(model, is_new, self._base.frees_slope)
                observed = features[known], shortfalls[known], self._added[rows[known], column]
                lessons[column] = learn(model, prior, *observed)
        checks = dict(_checks(evidence, [self._labels[row] for row in rows]))
        return Group(is_drift, rows, evidence, features, taught, lessons, checks)

    def _without_spikes(self, rows: Indices) -> tuple[Indices, Taught]:
        """Also teach the guards, from the scans that are not odd."""
        keys, names = self.evidence.keys[rows], self.evidence.samples[rows]
        scans = np.flatnonzero(np.isin(self._keys, keys))
        deviations, rooms = self._scans.features[scans, : self._n_deviations], self._rooms[scans]
        guard, limits = Guard.from_file(self._stored.constants), self._stored.stage.limits
        is_odd, distances = odd_scans(guard, limits, deviations, rooms)
        # An odd sample's leverage makes its value count for little, but a spike is no sample.
        is_spiked = np.isin(keys, self._keys[scans[is_odd & is_spike(distances)]])
        if is_spiked.any():
            note(f"Left out for a spike in the scan: {listing(sorted(names[is_spiked]))}")
        if odd := sorted(names[np.isin(keys, self._keys[scans[is_odd]]) & ~is_spiked]):
            note(f"Unlike all other scans, so still flagged: {listing(odd)}")
        is_sound = ~is_odd | is_odd.all()
        return rows[~is_spiked], teach(guard, limits, deviations[is_sound], rooms[is_sound])


def _note_mistyped(evidence: Evidence) -> None:
    for (target, found), given in zip(evidence.screenings.items(), evidence.given.T, strict=True):
        if values := with_values(evidence.samples, given, found.is_mistyped):
            note(
                f"Left out '{target}' of {values}: too far from what the other samples show. "
                "Check scan and lab value; a corrected value replaces this one."
            )


def _checks(evidence: Evidence, labels: Sequence[Label]) -> Iterator[tuple[str, Check]]:
    """A sample that states neither a harvest nor a date checks nothing."""
    is_placed = np.array([it.may_check and it.when != When() for it in labels])
    for name in dict.fromkeys(evidence.harvests.tolist()):
        is_own, days = evidence.harvests == name, {}
        for column, target in enumerate(evidence.card["targets"]):
            counts = is_own & is_placed & np.isfinite(evidence.entered[:, column])
            sound = compress(labels, counts & np.isfinite(evidence.lab[:, column]))
            kept = {it.key: it.day for it in sound}
            if n_groups(evidence.keys[counts]) >= SAMPLES_TO_CHECK and len(kept) >= _LEAST_KEPT:
                days[target] = list(kept.values())
        yield name, check_from([it.when for it in compress(labels, is_own)], days, False)
