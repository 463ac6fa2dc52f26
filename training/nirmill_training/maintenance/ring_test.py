"""Compares instruments on the same samples, without lab values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date
from statistics import linear_regression
from typing import Literal, NamedTuple

import numpy as np
import scipy

from nirmill_agent.model.card import usual_error
from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError
from nirmill_training.data.dataset import Dataset
from nirmill_training.maintenance.review import ALPHA
from nirmill_training.maintenance.shared_scans import (
    common_harvest,
    find_mixed_up,
    has_id,
    keyed_by_id,
    sample_means,
    sound_scans,
)
from nirmill_training.model_file.fleet import Fleet
from nirmill_training.wording import listing

Advice = Literal["keep", "correct", "add"]
FEWEST_SAMPLES = 3
# An instrument that pauses for longer has begun another test.
_LONGEST_PAUSE_DAYS = 3
_TREND_DAYS = 30
# A bias below this share of the model's error is not worth a correction.
_LEAST_BIAS = 0.5
# Stands in for the error of a score or a probability.
_VERDICT_ERROR = 0.2


class Standing(NamedTuple):
    """One target on one instrument, against the mean of the others that agree.

    Attributes
    ----------
    bias_limit : a smaller bias may be chance, or does not matter
    sd : of its differences from them
    reproducibility : the standard deviation between all the instruments on one sample
    trend : the change of its bias in 30 days, or from test to test if they have no dates
    """

    test: str
    instrument: str
    target: str
    samples: int
    bias: float
    bias_limit: float
    sd: float
    reproducibility: float
    trend: float | None = None
    advice: Advice | None = None


def _split_tests(data: Dataset) -> dict[str, Dataset]:
    """Return the tests by name, the latest last. A column ``test`` names them, or else dates do."""
    days = [it.day or date.min for it in data.whens]
    order = sorted(range(len(data)), key=days.__getitem__)
    names = list(data.scans.columns.get("test", [""] * len(data)))
    if not any(names):
        last_seen: dict[str, date] = {}
        for row in order:
            serial, day = data.serials[row], days[row]
            if not last_seen or (day - last_seen.get(serial, day)).days > _LONGEST_PAUSE_DAYS:
                last_seen, name = {}, "" if day == date.min else str(day)
            last_seen[serial], names[row] = day, name
    return {it: data.take(np.equal(names, it)) for it in dict.fromkeys(names[at] for at in order)}


class Ring:
    """One test. The instruments in ``suspects`` are corrected whatever they read.

    Attributes
    ----------
    data : the scans that were compared
    mixed_up : the ids that were left out, with the instruments on which each did not fit
    references : the known instruments that agree
    """

    def __init__(
        self, fleet: Fleet, name: str, data: Dataset, suspects: Collection[str] = ()
    ) -> None:
        self.name, self._model = name, fleet.stored.model
        data = keyed_by_id(sound_scans(fleet, data))
        self.mixed_up = find_mixed_up(fleet, data, data.serials)
        for sample, sides in self.mixed_up.items():
            note(
                f"Left out {sample}{name and f' of test {name}'}: on {listing(sides)} it is not "
                "the sample that it is elsewhere. Was it mixed up?"
            )
        self.data = data = _comparable(data.take(~has_id(data, self.mixed_up)), self.mixed_up)
        serials, reading = (
            np.array(data.serials),
            fleet.read_each(data, common_harvest(fleet, data)),
        )
        # For each instrument, (samples, targets) with NaN for a sample that it has not scanned.
        self._tables = {
            it: sample_means(data, reading.answers, serials == it)
            for it in sorted(set(serials.tolist()))
        }
        is_flagged = (reading.distances / fleet.stored.stage.limits).max(axis=1) > 1
        flagged = {it: is_flagged[serials == it].mean() for it in self._tables}
        self._known: list[str] = [
            it for it in self._tables if not self._model.foreign_instrument(it)
        ]
        least = min((flagged[it] for it in self._known), default=0)
        # An instrument is no reference if the guards flag far more of its scans than of another's.
        sound = (it for it in self._known if it not in suspects and flagged[it] <= least + 0.5)
        # Where two disagree, the one that has gone longer without a correction is believed.
        self.references = sorted(sound, key=lambda it: -fleet.card(it)["revision"])
        while len(self.references) > 1 and (worst := self._worst()):
            self.references.remove(worst)

    @property
    def day(self) -> date | None:
        return min((it.day for it in self.data.whens if it.day), default=None)

    @property
    def advice(self) -> dict[str, Advice]:
        return {
            it: "keep" if it in self.references else "correct" if it in self._known else "add"
            for it in self._tables
        }

    def standings(self) -> Iterator[Standing]:
        tables = np.array(list(self._tables.values()))
        tables = tables[:, np.isfinite(tables[..., 0]).sum(axis=0) > 1]
        between = np.sqrt(np.nanvar(tables, axis=0, ddof=1).mean(axis=0))
        for name in self._tables:
            n, *figures = self._against_the_rest(name)
            rows = np.transpose([*figures, between]).tolist()
            for target, row in zip(self._model.kind.stage_columns, rows, strict=True):
                yield Standing(self.name, name, target, n, *row)

    def _worst(self) -> str | None:
        """Return the reference that is furthest from the others, if any is beyond its limit."""
        found = [self._against_the_rest(it)[1:3] for it in self.references]
        sizes, limits = np.abs(found).swapaxes(0, 1)
        if not (is_off := sizes > limits).any():
            return None
        # One that is off makes the others look off too, but by less.
        column = is_off.sum(axis=0).argmax()
        is_largest = np.isclose(sizes[:, column], sizes[:, column].max())
        return self.references[int(is_largest.argmax())]

    def _against_the_rest(self, name: str) -> tuple[int, Floats, Floats, Floats]:
        """Return the number of samples, and each target's bias, its limit and the scatter."""
        own, others = self._tables[name], [it for it in self._tables if it != name]
        for rest in ([it for it in others if it in self.references], others):
            gaps = own - np.array([self._tables[it] for it in rest]).reshape(-1, *own.shape)
            if (is_shared := np.isfinite(gaps[..., 0]).any(axis=0)).sum() >= FEWEST_SAMPLES:
                break
        gaps = np.nanmean(gaps[:, is_shared], axis=0)
        n, scatter, card = len(gaps), gaps.std(axis=0, ddof=1), self._model.card
        student = scipy.special.stdtrit(n - 1, 1 - ALPHA / 2 / gaps.shape[1])
        usual = [usual_error(card, it, name) for it in card["targets"]] or _VERDICT_ERROR
        limit = np.maximum(student * scatter / np.sqrt(n), np.multiply(_LEAST_BIAS, usual))
        return n, gaps.mean(axis=0), limit, scatter


def _comparable(data: Dataset, mixed_up: Collection[str]) -> Dataset:
    """Keep the samples that several instruments scanned, on the instruments with enough of them."""
    while len(data):
        cells = list(zip(data.repeats.tolist(), data.serials, strict=True))
        of_sample = Counter(key for key, _ in set(cells))
        of_instrument = Counter(name for _, name in set(cells))
        is_kept = np.array(
            [of_sample[key] > 1 and of_instrument[it] >= FEWEST_SAMPLES for key, it in cells]
        )
        if is_kept.all():
            return data
        few = sorted(it for it, n in of_instrument.items() if n < FEWEST_SAMPLES)
        if few and is_kept.any():
            note(f"Left out, with under {FEWEST_SAMPLES} of the shared samples: {listing(few)}")
        data = data.take(is_kept)
    raise InputError(
        "ring_too_small",
        "{origin}: a ring test needs {fewest} samples under the same ids on two instruments or "
        "more; left out as mixed up: {mixed_up}",
        origin=data.scans.origin,
        fewest=FEWEST_SAMPLES,
        mixed_up=listing(list(mixed_up)) or "none",
    )


def run_tests(fleet: Fleet, data: Dataset, suspects: Collection[str]) -> list[Ring]:
    """Return each test in ``data``, the latest last. An earlier one may be too small."""
    *earlier, latest = _split_tests(data).items()
    rings, too_small = [], []
    for name, scans in earlier:
        try:
            rings.append(Ring(fleet, name, scans))
        except InputError:
            too_small.append(name)
    if too_small:
        note(f"These tests have too few shared samples to count: {listing(sorted(too_small))}")
    return [*rings, Ring(fleet, *latest, suspects)]


def with_trends(rings: Sequence[Ring]) -> list[Standing]:
    """Return every test's figures. The last also has the trends and the advice."""
    *earlier, latest = (list(ring.standings()) for ring in rings)
    days = [ring.day for ring in rings]
    is_dated = len(set(days) - {None}) == len(days)
    times = {
        ring.name: ring.day.toordinal() / _TREND_DAYS if is_dated and ring.day else at
        for at, ring in enumerate(rings)
    }
    rows, advice = [it for test in earlier for it in test], rings[-1].advice
    return rows + [
        it._replace(trend=_trend(it, [*rows, it], times), advice=advice[it.instrument])
        for it in latest
    ]


def _trend(latest: Standing, rows: Sequence[Standing], times: Mapping[str, float]) -> float | None:
    same = latest.instrument, latest.target
    own = [(times[it.test], it.bias) for it in rows if (it.instrument, it.target) == same]
    return linear_regression(*zip(*own, strict=True)).slope if len(own) > 1 else None
