"""Learns an instrument's correction, noise and guards from what its scans should have read.

That is known from the same samples on other instruments, or from the lab. The spectra are first
brought to the calibration's. What is left in the values is learnt as a harvest's error is.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mode
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy

from nirmill_agent.model.card import OTHER_HARVESTS, InstrumentCard, slot_of
from nirmill_agent.model.checks import checks_of, cover_today
from nirmill_agent.model.rating import use_for
from nirmill_drivers.arrays import Floats, Indices
from nirmill_drivers.errors import InputError
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.targets import mixing, targets_of
from nirmill_training.maintenance.adjustment.conditioning import Prior, learn
from nirmill_training.maintenance.adjustment.harvests import LIMIT_PER_ORDINARY
from nirmill_training.model_file.fleet import Fleet, Reading
from nirmill_training.model_file.harvest_stage import HarvestStage
from nirmill_training.model_file.instrument_stage import SAME_OPTICS, Instrument, optical_terms
from nirmill_training.model_file.output_stage import RANGE_MARGIN, IdentityStage, OutputStage
from nirmill_training.validation.error_model import ErrorModel, value_coefficients
from nirmill_training.validation.guard_limits import DISTANCES
from nirmill_training.validation.intervals import LEVEL
from nirmill_training.validation.leverage import Quadratic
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
# From the mean of a few scans' distances to what nine in ten stay within.
_ORDINARY_PER_MEAN = 2.0
_MOST_CHANGED_VERDICTS = 0.15
# An error is of no use above both this share of the samples' spread and this multiple of RMSECV.
_MOST_OF_SPREAD, _MOST_OF_RMSECV = 0.8, 1.5
# Paired spectra differ by under this share of their variation, and unrelated ones by all of it.
_MOST_OF_VARIATION = 0.5
_REMEDY = "check that the ids pair the same samples, or train anew"


#: The last three fields of `Transferred`.
_Figures: TypeAlias = tuple[float, float | None, str | None]


class Transferred(NamedTuple):
    """One target on an instrument that has been learnt. ``bias`` is what it read too high.

    For a model that gives a verdict, ``error`` is only the scatter against the other instruments.
    """

    instrument: str
    target: str
    samples: int
    bias: float
    error: float
    half_width: float | None
    fit_for: str | None


@dataclass(frozen=True)
class InstrumentFit:
    """The scans of the instrument ``name``, and what each of them should have read.

    Attributes
    ----------
    wanted : a row of answers for each scan, with NaN where one is unknown
    harvests : that of each scan's cover
    spectra, distances : of the same samples on other instruments; None if the lab gave the answers
    """

    fleet: Fleet
    name: str
    data: Dataset
    wanted: Floats
    harvests: Sequence[str]
    spectra: Floats | None = None
    distances: Floats | None = None

    def apply(self, card: InstrumentCard) -> list[Transferred]:
        """Put the instrument into the fleet, with this ``card`` brought up to date."""
        stored, n = self.fleet.stored, self.data.n_samples
        biases = np.nanmean(self._read(self.fleet.row(self.name)).answers - self.wanted, axis=0)
        row = self._standardisation()
        reading = self._read(row)
        row = replace(row, room=self._room(reading))
        if isinstance(stored.stage, OutputStage):
            row, figures = self._for_verdicts(stored.stage, row, reading)
        else:
            row, card["errors"] = self._for_values(row, reading)
            figures = self._figures(row, reading, card["errors"])
        card["known_by"], card["samples"] = "shared scans" if self._is_paired else "lab values", n
        self.fleet.correct(self.name, row, card, biases)
        columns = zip(stored.model.kind.stage_columns, biases.tolist(), figures, strict=True)
        return [Transferred(self.name, name, n, bias, *it) for name, bias, it in columns]

    @property
    def _is_paired(self) -> bool:
        return self.spectra is not None

    def _read(self, row: Instrument) -> Reading:
        return self.fleet.read(self.data.absorbance, row, self.harvests)

    def _standardisation(self) -> Instrument:
        """Return a row that brings the spectra to the calibration's, and corrects no value yet.

        Fitted optics count as far as they cut the scatter that a plain offset leaves.
        """
        stored, n = self.fleet.stored, self.data.n_samples
        centre, variation = self.fleet.calibration
        targets = stored.card["targets"]
        usual = np.array([it["rmsecv"] for it in targets.values()] or [stored.stage.RESOLUTION])
        own = _mean_of_samples(self.data.absorbance, self.data.repeats)
        if self.spectra is None:
            # The part of their mean's distance that chance explains is the samples' own.
            gh = self.fleet.read(own, self.fleet.blank).distances[0, 0]
            wanted = centre + min(1, _CHANCE_GH / n / gh) * (own - centre) @ variation @ variation.T
        else:
            wanted = _mean_of_samples(self.spectra, self.data.repeats)

        def standardisation(optics: Floats, damping: float = 0.0) -> Instrument:
            row = replace(self.fleet.blank, optics=optics, damping=np.array(damping))
            return replace(row, offset=(wanted - row.standardised(own, variation))[0])

        choices = np.array([SAME_OPTICS, _fitted_optics(own, wanted)])
        readings = [self._read(standardisation(it)) for it in choices]
        variances = np.nanvar([it.answers - self.wanted for it in readings], axis=1, ddof=1)
        residuals = [it.distances[:, list(DISTANCES).index("residual")].mean() for it in readings]
        of_values = np.log(variances + (usual / 2) ** 2).mean(axis=1)
        costs = (n - 1) / 2 * (of_values + _RESIDUAL_WEIGHT * np.log(residuals))
        weights = scipy.special.softmax(-costs)
        # Two scans of a sample differ by up to twice the model's error variance on any instrument.
        excess = 1 - (1 + self._is_paired) * usual**2 / (weights @ variances + 1e-300)
        damping = _MOST_DAMPING * float(np.maximum(excess, 0).mean()) * bool(targets)
        return standardisation(np.tensordot(weights, choices, 1), damping * bool(variation.any()))

    def _room(self, reading: Reading) -> Floats:
        """Return the divisors that make the distances that the instrument adds ordinary ones."""
        stored, n = self.fleet.stored, self.data.n_samples
        ordinary = stored.stage.limits / LIMIT_PER_ORDINARY
        if slots := stored.card.get("harvest_slots"):
            ordinary = np.array(slots["ordinary"][slot_of(slots, OTHER_HARVESTS)])
        # The offset was fitted on these scans, so later ones will lie further out.
        added = reading.distances.mean(axis=0) * (n + 1) / (n - 1)
        if self.spectra is not None and self.distances is not None:
            elsewhere = self.distances.mean(axis=0)
            added -= elsewhere
            # Samples that are unusual on the other instruments too, as those of a new harvest are,
            # must not blind the guards. Then the differences alone count, on the mean spectrum.
            differences = self.fleet.calibration[0] + reading.standardised - self.spectra
            alone = self.fleet.read(differences, self.fleet.blank).distances.mean(axis=0)
            most = np.where(elsewhere > ordinary, alone * (n + 1) / (n - 1), np.inf)
            added = np.minimum(added, most)
        else:
            # No other instrument has scanned them, so they count as usual samples there. The room
            # that their harvest has already must not be given to the instrument again.
            if slots:
                stage = HarvestStage.from_file(stored.constants, slots)
                ordinary /= stage.slot(mode(self.harvests)).judging.diagonal()
            added -= ordinary / _ORDINARY_PER_MEAN
        return np.asarray(np.hypot(1, _ORDINARY_PER_MEAN * np.maximum(added, 0) / ordinary))

    def _for_verdicts(
        self, stage: OutputStage, row: Instrument, reading: Reading
    ) -> tuple[Instrument, list[_Figures]]:
        """Return the finished row and its figures, unless too many verdicts would change."""
        changed = float(np.mean(stage.verdicts(reading.answers) != stage.verdicts(self.wanted)))
        if changed > _MOST_CHANGED_VERDICTS:
            raise InputError(
                "verdicts_would_change",
                "{changed:.0%} of the verdicts would change on the new instrument, so nothing "
                "was written; {remedy}",
                changed=changed,
                remedy=_REMEDY,
            )
        if isinstance(stage, IdentityStage):
            class_room, least = map(np.array, stage.room_for(reading.answers))
            row = replace(row, class_room=class_room, least_probability=least)
        scatter = np.std(reading.answers - self.wanted, axis=0, ddof=1)
        return row, [(it, None, None) for it in scatter.tolist()]

    def _for_values(self, row: Instrument, reading: Reading) -> tuple[Instrument, list[float]]:
        """Return the row with its correction and widths, and what it adds to each error."""
        shortfalls = self.wanted - reading.answers
        derive = mixing(targets_of(self.fleet.stored.card))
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
        return row, list(errors)

    def _learn_target(
        self, column: int, terms: Floats, shortfalls: Floats
    ) -> tuple[Floats, Quadratic, float]:
        """Return the correction, and what it adds to the squared half width and to the error."""
        targets, known = list(self.fleet.stored.card["targets"].values()), np.isfinite(shortfalls)
        target, n_targets, keys = targets[column], len(targets), self.data.repeats[known]
        usual, spread = target["rmsecv"], target["validation"]["lab_spread"]
        terms, means = group_means(terms[known], keys), group_means(shortfalls[known], keys)
        n, n_scores = len(means), terms.shape[1] - n_targets - 1
        noise = max(float(means.std(ddof=1)), usual * (_LEAST_SCATTER if self._is_paired else 1))
        leverage = Quadratic.along(np.eye(terms.shape[1], n_scores), 1 / n_scores)
        middle = float(np.mean(target["range"]))
        value = value_coefficients(n_scores, np.eye(n_targets)[column], middle, spread)
        student = float(scipy.special.stdtrit(n - 1, (1 + LEVEL) / 2))
        model = ErrorModel(leverage, value, noise, student)
        prior = Prior.of_instrument(_ALONG_SCORES, (_SLOPE_ERROR * spread / noise) ** 2)
        fit = learn(model, prior, terms, means - means.mean())
        fit.correction[-1] += means.mean()
        # The model's own interval has part of this scatter already: against the lab all of its
        # error, and against another instrument that one's repacking.
        own = min(usual**2, fit.noise_growth * noise**2) / (1 + self._is_paired)
        of_repeats = max(float(np.var(shortfalls[known]) - np.var(means)), 0)
        width = fit.squared_width.plus(student**2 * (of_repeats - own))
        # Samples that are alike show too little scatter, and nothing of those that are not.
        scores = terms[:, :n_scores]
        unseen = _UNSEEN * max(0.0, 1 - scores.var(axis=0, ddof=1).mean()) / n_scores
        away = np.vstack([np.eye(terms.shape[1] - 1, n_scores), -scores.mean(axis=0)])
        width += Quadratic.along(away, unseen * (student * noise) ** 2)
        added = max(fit.rmse, noise) ** 2 + of_repeats - own
        return fit.correction, width, float(np.sqrt(added))

    def _figures(self, row: Instrument, reading: Reading, errors: list[float]) -> list[_Figures]:
        """Return each target's figures. Refuse if all are useless, unless the spectra pair."""
        checked = cover_today(checks_of(self.fleet.stored.card)).checked
        widths = np.sqrt(np.median(row.squared_widths(reading.terms), axis=0))
        figures, poor = list[_Figures](), []
        for (name, target), *added in zip(
            self.fleet.stored.card["targets"].items(), errors, widths, strict=True
        ):
            trained, usual = target["validation"], target["rmsecv"]
            spread, narrow = trained["lab_spread"], trained["half_width"]
            error, width = np.hypot(added, [usual, narrow]).tolist()
            # The rating is for today. A model of release 0.1.0 has only one interval.
            today = narrow if name in checked else trained.get("new_harvest_half_width", narrow)
            figures.append((error, width, use_for(spread, np.hypot(added[1], today))))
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
        if self.spectra is None:
            return False
        new, old = (np.diff(it - it.mean(axis=0)) for it in (standardised, self.spectra))
        return rms(new - old) ** 2 < _MOST_OF_VARIATION * (rms(new) ** 2 + rms(old) ** 2)


def _mean_of_samples(spectra: Floats, keys: Indices) -> Floats:
    return np.asarray(group_means(spectra, keys).mean(axis=0, keepdims=True))


def _fitted_optics(own: Floats, wanted: Floats) -> Floats:
    """Fit one mean spectrum to another. Second derivatives keep a baseline out of the fit."""
    window = max(5, own.shape[1] // 60 * 2 + 1)
    if own.shape[1] < 3 * window + SAME_OPTICS.size:
        return SAME_OPTICS
    spectra = np.vstack([optical_terms(own).reshape(SAME_OPTICS.size, -1), wanted - own])
    *terms, gap = scipy.signal.savgol_filter(spectra, window, 2, deriv=2)[:, window:-window]
    change = np.linalg.lstsq(np.transpose(terms), gap)[0]
    return np.asarray(SAME_OPTICS + change.reshape(SAME_OPTICS.shape))
