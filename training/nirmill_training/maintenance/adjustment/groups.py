"""Sorts a model's lab samples into groups that share an error, and learns each group's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nirmill_agent.model.card import OTHER_HARVESTS
from nirmill_drivers.arrays import Floats, Indices
from nirmill_drivers.audience import note
from nirmill_training.data.targets import reported, targets_of
from nirmill_training.maintenance.adjustment.conditioning import Learnt, Prior, learn
from nirmill_training.maintenance.adjustment.lab_checks import LabChecks, Samples, Unadjusted
from nirmill_training.maintenance.adjustment.teaching import Taught, odd_scans, teach
from nirmill_training.maintenance.evidence import is_spike
from nirmill_training.model_file.error_models import error_models
from nirmill_training.model_file.output_stage import RegressionStage
from nirmill_training.model_file.revision import StoredModel
from nirmill_training.validation.guards import Guard
from nirmill_training.wording import listing

#: Among fewer values a mistyped one could not be told from the others.
MIN_TO_CORRECT = 5
#: Names the group of the harvests that the model already knew, and of those with too few samples.
COMMON = OTHER_HARVESTS


@dataclass(frozen=True)
class Lesson:
    """What was learnt of one target, from the ``rows`` of the samples."""

    rows: Indices
    learnt: Learnt

    @property
    def kept(self) -> Indices:
        return self.rows[self.learnt.kept]


@dataclass(frozen=True, eq=False)
class Group:
    """``lessons`` has the reported targets with enough values, by column."""

    name: str
    rows: Indices
    taught: Taught
    lessons: Mapping[int, Lesson]


class GroupLearner:
    """
    Attributes
    ----------
    lab, nir : (samples, reported targets); the latter as read before any adjustment
    """

    def __init__(self, stored: StoredModel, base: Unadjusted, checks: LabChecks) -> None:
        assert isinstance(stored.stage, RegressionStage)
        self._base, self._checks, self._limits = base, checks, stored.stage.limits
        self._guard = Guard.from_file(stored.constants)
        self._targets = targets_of(stored.card)
        self._models = error_models(stored.card, base.stage)
        self.samples: Samples = checks.samples()
        self.lab = reported(self._targets, self.samples.lab)
        self._n_deviations = checks.features.shape[1] - checks.lab.shape[1] - 1
        corrected = [
            features[self._n_deviations : -1] + features @ base.stage.slot(harvest).correction
            for features, harvest in zip(self.samples.features, self.samples.harvests, strict=True)
        ]
        self.nir: Floats = stored.stage.values(np.array(corrected))

    def groups(self) -> dict[str, Group]:
        """A new harvest with enough samples is a group of its own. The rest is `COMMON`.

        On a new instrument every harvest is off, so there that group has all the samples.
        """
        harvests = self.samples.harvests
        names, sizes = np.unique(harvests, return_counts=True)
        own = [it for it in names[sizes >= MIN_TO_CORRECT].tolist() if not self._base.knows(it)]
        if self._base.is_new_instrument and len(names) == 1:
            own = []
        members = {name: harvests == name for name in own}
        members[COMMON] = ~np.isin(harvests, own) | self._base.is_new_instrument
        return {
            name: self._group(name, np.flatnonzero(rows))
            for name, rows in members.items()
            if rows.sum() >= MIN_TO_CORRECT
        }

    def _group(self, name: str, rows: Indices) -> Group:
        sample_of, names = self._checks.sample_of, self.samples.names
        scans = np.flatnonzero(np.isin(sample_of, rows))
        deviations = self._checks.features[scans, : self._n_deviations]
        is_odd, distances = odd_scans(self._guard, self._limits, deviations)
        # An odd sample's leverage makes its value count for little, but a spike is no sample.
        spiked = np.unique(sample_of[scans[is_odd & is_spike(distances)]])
        odd = np.setdiff1d(sample_of[scans[is_odd]], spiked)
        if len(spiked):
            note(f"Left out for a spike in the scan: {listing(sorted(names[spiked]))}")
        if len(odd):
            note(f"Unlike all other scans, so still flagged: {listing(sorted(names[odd]))}")
        rows = np.setdiff1d(rows, spiked)
        is_new = name != COMMON or self._base.is_new_instrument
        lessons = {}
        for column, (target, model) in enumerate(zip(self._targets, self._models, strict=True)):
            known = rows[np.isfinite(self.lab[rows, column])]
            if len(known) >= MIN_TO_CORRECT:
                prior = Prior.of(model, is_new, self._base.frees_slope)
                shortfalls = self.lab[known, column] - self.nir[known, column]
                learnt = learn(model, prior, self.samples.features[known], shortfalls)
                lessons[column] = Lesson(known, learnt)
                if target.difference is None:
                    self._note_mistyped(target.name, column, known[~learnt.kept])
        sound = deviations if is_odd.all() else deviations[~is_odd]
        return Group(name, rows, teach(self._guard, self._limits, sound), lessons)

    def _note_mistyped(self, target: str, column: int, rows: Indices) -> None:
        if len(rows):
            values = [f"{self.samples.names[row]} ({self.lab[row, column]:g})" for row in rows]
            note(
                f"Left out '{target}' of {listing(values)}: too far from what the other samples "
                "show. Check scan and lab value; a corrected value replaces this one."
            )
