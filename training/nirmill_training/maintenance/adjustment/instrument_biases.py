"""Tells the instruments' biases from the harvests', where lab values come from several.

Each period of lab values has a bias of its own, of any size. So an instrument's bias shows only
against another's in the same period. What stays unknown of it widens the intervals.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from nirmill_agent.model.card import InstrumentCard
from nirmill_agent.model.prediction import COVERAGE_FACTOR
from nirmill_drivers.arrays import Floats, Indices, Mask
from nirmill_training.data.targets import mixing, targets_of
from nirmill_training.maintenance.adjustment.lab_scans import ScanFacts
from nirmill_training.maintenance.evidence import predates
from nirmill_training.model_file.fleet import Fleet
from nirmill_training.model_file.instrument_stage import Instrument

# The variances by which instruments may have drifted apart, over that of the model's error. Each
# is taken to be a third as likely as the one before.
_DRIFTS = 0.02 * 4.0 ** np.arange(12)
_LESS_LIKELY = np.log(3)


@dataclass(frozen=True)
class InstrumentBiases:
    """The bias of each state: an instrument as it is, or as it was in an earlier period.

    Attributes
    ----------
    names : the instruments of the first states. The next state is for scans without a name.
    state_of : the state of each lab sample
    is_former : for each lab sample, whether its instrument may have moved since
    means : (states, targets), to add to the readings
    covariances : (targets, states, states), of what is still unknown
    """

    names: Sequence[str]
    state_of: Indices
    is_former: Mask
    means: Floats
    covariances: Floats

    @classmethod
    def of(
        cls, fleet: Fleet, samples: Sequence[ScanFacts], periods: Indices, shortfalls: Floats
    ) -> InstrumentBiases:
        """Each row is a sample on an instrument, with its lab values less its readings.

        ``periods`` are numbered from the oldest.
        """
        names, targets = list(fleet.cards), fleet.stored.card["targets"]
        keys = list(_states(fleet, samples, periods.tolist()))
        states = list(dict.fromkeys([*map(_State, (*names, None)), *keys]))
        state_of = np.array(list(map(states.index, keys)), dtype=np.intp)
        cards = [fleet.card(it.name or "") for it in states]
        anchors = np.array([it["anchor"] for it in cards])
        of_anchors = np.array([it["anchor_errors"] for it in cards])
        errors = np.array([it["errors"] for it in cards])
        own = errors**2 / [[it["samples"]] for it in cards]
        moved = [np.max([it["moved"] for it in _candidates(fleet, name)], 0) for name, *_ in states]
        is_former = np.array([it.is_former for it in states])
        own += np.square(moved) * is_former[:, None]
        posteriors = []
        for at, usual in enumerate(it["rmsecv"] ** 2 for it in targets.values()):
            shared = np.outer(of_anchors[:, at], of_anchors[:, at]) * (anchors == anchors[:, None])
            rows = np.isfinite(shortfalls[:, at])
            noises = usual + errors[state_of[rows], at] ** 2
            prior = shared + np.diag(own[:, at])
            posteriors.append(
                _posterior(
                    prior,
                    usual * _DRIFTS,
                    state_of[rows],
                    periods[rows],
                    shortfalls[rows, at],
                    noises,
                )
            )
        means, covariances = map(np.array, zip(*posteriors, strict=True))
        derive = mixing(targets_of(fleet.stored.card))
        return cls(
            names, state_of, is_former[state_of], means[: len(derive)].T @ derive, covariances
        )

    def applied_to(
        self, row: Instrument, name: str | None, taught_by: Sequence[Indices | None]
    ) -> Instrument:
        """``taught_by`` has, for each harvest slot, the samples behind its correction."""
        state, unit = [*self.names, None].index(name), np.eye(len(self.means))
        contrasts = [
            unit[state] - (0 if rows is None else unit[self.state_of[rows]].mean(axis=0))
            for rows in taught_by
        ]
        variances = np.einsum("si,tij,sj->st", contrasts, self.covariances, contrasts)
        bias = self.means[state] * (name is not None)
        return replace(row, lab_bias=bias, lab_widths=COVERAGE_FACTOR**2 * np.maximum(variances, 0))


class _State(NamedTuple):
    """``is_former`` if a correction has moved it since. The present state has no ``period``."""

    name: str | None
    is_former: bool = False
    period: int | None = None


def _states(fleet: Fleet, samples: Sequence[ScanFacts], periods: list[int]) -> Iterator[_State]:
    """Nothing tells when a bias arose, so one that shows is not assumed of other past periods."""
    names = [_name(fleet, it.instrument) for it in samples]
    present = sorted(set(zip(periods, names, strict=True)), key=itemgetter(0))
    n_instruments = Counter(period for period, _ in present)
    last_compared = {name: period for period, name in present if n_instruments[period] > 1}
    for scan, name, period in zip(samples, names, periods, strict=True):
        cards = _candidates(fleet, scan.instrument)
        is_former = any(predates(it, scan.scanned, scan.revision) for it in cards)
        is_past = is_former or period < last_compared.get(name, period)
        yield _State(name, is_former, period if is_past else None)


def _name(fleet: Fleet, instrument: str) -> str | None:
    if len(fleet.cards) < 2:
        return next(iter(fleet.cards), None)
    return instrument if instrument in fleet.cards else None


def _candidates(fleet: Fleet, name: str | None) -> list[InstrumentCard]:
    """Return the cards that a scan's instrument may have. One without a name may be any."""
    if name in fleet.cards:
        return [fleet.card(name)]
    return list(fleet.cards.values()) or [fleet.card("")]


def _posterior(
    known: Floats,
    drifts: Floats,
    states: Indices,
    periods: Indices,
    shortfalls: Floats,
    noises: Floats,
) -> tuple[Floats, Floats]:
    """The prior is ``known``, plus the likeliest of the ``drifts`` on each state."""
    design = np.column_stack([np.eye(len(known))[states], shortfalls])
    for rows in (periods == it for it in np.unique(periods)):
        design[rows] -= np.average(design[rows], axis=0, weights=1 / noises[rows])
    sums = design.T / noises @ design
    information, pull, unit = sums[:-1, :-1], sums[:-1, -1], np.eye(len(known))
    priors = known + drifts[:, None, None] * unit
    spreads = unit + priors @ information
    covariances = np.linalg.solve(spreads, priors)
    means = covariances @ pull
    support = (means @ pull - np.linalg.slogdet(spreads)[1]) / 2
    best = (support - _LESS_LIKELY * np.arange(len(drifts))).argmax()
    return means[best], covariances[best]
