"""Learns an instrument's correction, noise and guards from what its scans should have read.

That is known from the same samples on other instruments, or from the lab. The spectra are first
brought to the calibration's. What is left in the values is learnt as a harvest's error is.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from nirmill_agent.model.card import OTHER_HARVESTS, InstrumentCard, slot_of
from nirmill_agent.model.rating import use_for
from nirmill_drivers.arrays import Floats, Indices
from nirmill_drivers.errors import InputError
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.targets import mixing, targets_of
from nirmill_training.estimators.quadratic import Quadratic
from nirmill_training.maintenance.adjustment.conditioning import Prior, learn
from nirmill_training.model_file.fleet import Fleet, Reading
from nirmill_training.model_file.identity_stage import IdentityStage
from nirmill_training.model_file.instrument_stage import SAME_OPTICS, Instrument, optical_terms
from nirmill_training.model_file.output_stage import RANGE_MARGIN, OutputStage
from nirmill_training.validation.error_model import ErrorModel, value_coefficients
from nirmill_training.validation.folds import n_groups
from nirmill_training.validation.guards import DISTANCES
from nirmill_training.validation.intervals import LEVEL
from nirmill_training.validation.metrics import group_means, rms
from nirmill_training.wording import figure

# In choosing the optics, the spectra's residuals count as this many values.
_RESIDUAL_WEIGHT = 2.0
# At most this share is taken off what lies outside the calibration's variation, on an instrument
# whose differences are far beyond the model's own error. From resplits of the corn training files.
_MOST_DAMPING = 0.3
# The variance of the difference along the scores, over that of its noise; and the usual error of
# a slope. With more freedom, five samples were overfitted.
_ALONG_SCORES, _SLOPE_ERROR = 0.1, 0.02
# The same variance where no shared sample has been, for the interval alone.
_UNSEEN = 2.0
# By chance, the mean of n samples has up to this GH over n.
_CHANCE_GH = 5.0
# Two instruments differ by at least this share of the model's error, whatever a few scans show.
_LEAST_SCATTER = 0.25
# From the mean of a few scans' distances to what nine in ten stay within, and on to a limit.
_ORDINARY_ROOM, _LIMIT_ROOM = 2.0, 2.5
_MOST_CHANGED_VERDICTS = 0.15
# An error this near the samples' own spread, and this far beyond the model's, is of no use.
_MOST_OF_SPREAD, _MOST_OF_RMSECV = 0.8, 1.5
# Spectra of unrelated samples differ by all of their variation.
_MOST_OF_VARIATION = 0.5
_REMEDY = "check that the ids pair the same samples, or train anew"


class Transferred(NamedTuple):
    """One target on an instrument that has been learnt. ``bias`` is what it read too high.

    For a model that gives a verdict, ``error`` is only the scatter against the other instruments.
    """

    instrument: str
    target: str
    samples: int
    bias: float
    error: float
    half_width: float | None = None
    fit_for: str | None = None


@dataclass(frozen=True)
class Lesson:
    """One instrument's scans, with a row of what is ``wanted`` for each; NaN where that is unknown.

    Attributes
    ----------
    harvests : of each scan's cover
    spectra, distances : on the other instruments, if that is where the answers come from
    """

    data: Dataset
    wanted: Floats
    harvests: list[str]
    spectra: Floats | None = None
    distances: Floats | None = None


class InstrumentLearner:
    def __init__(self, fleet: Fleet, name: str, lesson: Lesson) -> None:
        self._fleet, self._name, self._lesson = fleet, name, lesson
        self._card, self._keys = fleet.stored.card, lesson.data.repeats
        self._n = n_groups(self._keys)
        self._is_paired = lesson.spectra is not None
        usual = [it["rmsecv"] for it in self._card["targets"].values()]
        self._usual = np.array(usual or [fleet.stored.stage.RESOLUTION])

    def learn(self, card: InstrumentCard) -> list[Transferred]:
        """Put the instrument into the fleet, with this ``card`` brought up to date."""
        before = self._read(self._fleet.row(self._name))
        before.answers[:, : len(card["errors"])] += self._fleet.row(self._name).lab_bias
        biases = np.nanmean(before.answers - self._lesson.wanted, axis=0)
        row = self._standardisation()
        reading = self._read(row)
        row = replace(row, room=self._room(reading.distances))
        if isinstance(stage := self._fleet.stored.stage, OutputStage):
            row, added = self._for_verdicts(stage, row, reading.answers), np.zeros((2, 0))
            scatter = np.std(reading.answers - self._lesson.wanted, axis=0, ddof=1)
            figures: list[tuple[Any, ...]] = list(zip(scatter.tolist()))
        else:
            row, added = self._for_values(row, reading)
            figures = self._figures(reading, *added)
        moved = np.hypot(
            card["moved"], biases[: len(card["moved"])] * self._fleet.knows(self._name)
        )
        card["known_by"] = "shared scans" if self._is_paired else "lab values"
        card["samples"], card["errors"], card["moved"] = self._n, added[0].tolist(), moved.tolist()
        self._fleet.correct(self._name, row, card)
        columns = zip(
            self._fleet.stored.model.kind.stage_columns, biases.tolist(), figures, strict=True
        )
        return [Transferred(self._name, name, self._n, bias, *it) for name, bias, it in columns]

    def _read(self, row: Instrument) -> Reading:
        absorbance = self._lesson.data.absorbance
        return self._fleet.read(absorbance, [row] * len(absorbance), self._lesson.harvests)

    def _standardisation(self) -> Instrument:
        """Fitted optics count as far as they cut the scatter that a plain offset leaves."""
        spectra, (centre, variation) = self._lesson.spectra, self._fleet.calibration
        own = _mean_of_samples(self._lesson.data.absorbance, self._keys)
        if spectra is None:
            # As far as chance explains it, their mean differs from the calibration's in truth.
            gh = self._fleet.read(own, [self._fleet.blank]).distances[0, 0]
            wanted = (
                centre
                + min(1, _CHANCE_GH / self._n / gh) * (own - centre) @ variation @ variation.T
            )
        else:
            wanted = _mean_of_samples(spectra, self._keys)

        def standardisation(optics: Floats, damping: float = 0.0) -> Instrument:
            row = replace(self._fleet.blank, optics=optics, damping=np.array(damping))
            return replace(row, offset=(wanted - row.standardised(own, variation))[0])

        choices = np.array([SAME_OPTICS, _fitted_optics(own, wanted)])
        readings = [self._read(standardisation(it)) for it in choices]
        variances = np.nanvar([it.answers - self._lesson.wanted for it in readings], axis=1, ddof=1)
        residuals = [it.distances[:, list(DISTANCES).index("residual")].mean() for it in readings]
        of_values = np.log(variances + (self._usual / 2) ** 2).mean(axis=1)
        costs = (self._n - 1) / 2 * (of_values + _RESIDUAL_WEIGHT * np.log(residuals))
        weights = scipy.special.softmax(-costs)
        # Two scans of a sample differ by up to twice the model's error variance on any instrument.
        excess = 1 - (1 + self._is_paired) * self._usual**2 / (weights @ variances + 1e-300)
        damping = _MOST_DAMPING * float(np.maximum(excess, 0).mean()) * bool(self._card["targets"])
        return standardisation(np.tensordot(weights, choices, 1), damping * bool(variation.any()))

    def _room(self, distances: Floats) -> Floats:
        """Make the distance that the instrument adds an ordinary one."""
        added = distances.mean(axis=0) * (self._n + 1) / (self._n - 1)
        if self._lesson.distances is not None:
            added -= self._lesson.distances.mean(axis=0)
        ordinary = self._fleet.stored.stage.limits / _LIMIT_ROOM
        if slots := self._card.get("harvest_slots"):
            ordinary = np.array(slots["ordinary"][slot_of(slots, OTHER_HARVESTS)])
        return np.asarray(np.hypot(1, _ORDINARY_ROOM * np.maximum(added, 0) / ordinary))

    def _for_verdicts(self, stage: OutputStage, row: Instrument, answers: Floats) -> Instrument:
        changed = float(np.mean(stage.verdicts(answers) != stage.verdicts(self._lesson.wanted)))
        if changed > _MOST_CHANGED_VERDICTS:
            raise InputError(
                "verdicts_would_change",
                "{changed:.0%} of the verdicts would change on the new instrument, so nothing "
                "was written; {remedy}",
                changed=changed,
                remedy=_REMEDY,
            )
        if not isinstance(stage, IdentityStage):
            return row
        class_room, least = map(np.array, stage.room_for(answers))
        return replace(row, class_room=class_room, least_probability=least)

    def _for_values(self, row: Instrument, reading: Reading) -> tuple[Instrument, Floats]:
        """Also return what it adds to each target's error, and to a typical half width."""
        shortfalls, derive = self._lesson.wanted - reading.answers, mixing(targets_of(self._card))
        corrections, forms, errors = zip(
            *(self._learn_target(at, reading.terms, it) for at, it in enumerate(shortfalls.T)),
            strict=True,
        )
        row = replace(
            row,
            margins=RANGE_MARGIN * np.array(errors),
            correction=np.transpose(corrections[: len(derive)]) @ derive,
            widths=np.transpose([form.times(np.eye(len(form.diagonal))).ravel() for form in forms]),
        )
        widths = np.sqrt(np.median(row.squared_widths(reading.terms), axis=0))
        return row, np.array([errors, widths])

    def _learn_target(
        self, column: int, terms: Floats, shortfalls: Floats
    ) -> tuple[Floats, Quadratic, float]:
        """Return the correction, and what it adds to the squared half width and to the error."""
        target, known = list(self._card["targets"].values())[column], np.isfinite(shortfalls)
        keys, usual, n_targets = self._keys[known], target["rmsecv"], len(self._usual)
        terms, means = group_means(terms[known], keys), group_means(shortfalls[known], keys)
        n, n_scores = len(means), terms.shape[1] - n_targets - 1
        least = usual * (_LEAST_SCATTER if self._is_paired else 1)
        noise, spread = max(float(means.std(ddof=1)), least), target["validation"]["lab_spread"]
        leverage = Quadratic.along(np.eye(terms.shape[1], n_scores), 1 / n_scores)
        place = np.eye(n_targets)[column], float(np.mean(target["range"])), spread
        reach = float(scipy.special.stdtrit(n - 1, (1 + LEVEL) / 2))
        model = ErrorModel(leverage, value_coefficients(n_scores, *place), noise, reach)
        prior = Prior.of_instrument(_ALONG_SCORES, (_SLOPE_ERROR * spread / noise) ** 2)
        learnt = learn(model, prior, terms, means - means.mean())
        learnt.correction[-1] += means.mean()
        # The model's own interval has part of this scatter already: against the lab all of its
        # error, and against another instrument that one's repacking.
        own = min(usual**2, learnt.noise_growth * noise**2) / (1 + self._is_paired)
        of_repeats = max(float(np.var(shortfalls[known]) - np.var(means)), 0)
        width = learnt.squared_width.plus(reach**2 * (of_repeats - own))
        # Samples that are alike show too little scatter, and nothing of those that are not.
        scores = terms[:, :n_scores]
        unseen = _UNSEEN * max(0.0, 1 - scores.var(axis=0, ddof=1).mean()) / n_scores
        away = np.vstack([np.eye(terms.shape[1] - 1, n_scores), -scores.mean(axis=0)])
        width += Quadratic.along(away, unseen * (reach * noise) ** 2)
        added = max(learnt.rmse, noise) ** 2 + of_repeats - own
        return learnt.correction, width, float(np.sqrt(added))

    def _figures(
        self, reading: Reading, errors: Floats, widths: Floats
    ) -> list[tuple[float, float, str]]:
        """Refuse scans that leave nothing of the model, unless their spectra plainly pair."""
        figures, poor = [], []
        for (name, target), *added in zip(
            self._card["targets"].items(), errors, widths, strict=True
        ):
            spread, usual = target["validation"]["lab_spread"], target["rmsecv"]
            error, width = np.hypot(added, [usual, target["validation"]["half_width"]]).tolist()
            figures.append((error, width, use_for(spread, width)))
            if error > max(_MOST_OF_SPREAD * spread, _MOST_OF_RMSECV * usual):
                poor.append((name, error, spread))
        if len(poor) == len(figures) and not self._do_spectra_pair(reading.standardised):
            raise InputError(
                "transfer_too_poor",
                "even corrected, '{name}' would err by {error}, where the calibration samples "
                "differ by only {spread}, so nothing was written; {remedy}",
                name=poor[0][0],
                error=figure(poor[0][1]),
                spread=figure(poor[0][2]),
                remedy=_REMEDY,
            )
        return figures

    def _do_spectra_pair(self, standardised: Floats) -> bool:
        if self._lesson.spectra is None:
            return False
        new, old = (np.diff(it - it.mean(axis=0)) for it in (standardised, self._lesson.spectra))
        return rms(new - old) ** 2 < _MOST_OF_VARIATION * (rms(new) ** 2 + rms(old) ** 2)


def _mean_of_samples(spectra: Floats, keys: Indices) -> Floats:
    return np.asarray(group_means(spectra, keys).mean(axis=0, keepdims=True))


def _fitted_optics(own: Floats, wanted: Floats) -> Floats:
    """Fit one mean spectrum to another. On their bends, a baseline cannot pass for optics."""
    window = max(5, own.shape[1] // 60 * 2 + 1)
    if own.shape[1] < 3 * window + SAME_OPTICS.size:
        return SAME_OPTICS
    spectra = np.vstack([optical_terms(own).reshape(SAME_OPTICS.size, -1), wanted - own])
    *terms, gap = scipy.signal.savgol_filter(spectra, window, 2, deriv=2)[:, window:-window]
    change = np.linalg.lstsq(np.transpose(terms), gap)[0]
    return np.asarray(SAME_OPTICS + change.reshape(SAME_OPTICS.shape))
