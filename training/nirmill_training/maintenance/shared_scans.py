"""The same samples on several instruments, and those among them that are not the same."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations, product
from statistics import mode

import numpy as np

from nirmill_agent.codes import fold
from nirmill_agent.model.card import usual_error
from nirmill_drivers.arrays import Floats, Mask
from nirmill_drivers.audience import note
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.lab_screening import FAR_OFF, SPREAD_PER_MEDIAN
from nirmill_training.maintenance.evidence import is_odd, is_spike
from nirmill_training.model_file.fleet import Fleet, Reading
from nirmill_training.validation.folds import link
from nirmill_training.validation.metrics import group_means
from nirmill_training.wording import listing

# Two scans of one sample differ by less than this, as the mean square of the first few scores.
# Two samples taken at random differ by 2.
_SCORES_COMPARED, _MOST_FOR_ONE_SAMPLE = 4, 1.5
# A median of few differences is rough, so an odd one must lie further out.
_ROUGH_SAMPLES = 4
_FEWEST_SOUND = 3


def keyed_by_id(data: Dataset) -> Dataset:
    """Take the scans of one id for one sample, whatever their site or day."""
    return replace(data, repeats=link(fold(it) or None for it in data.samples))


def has_id(data: Dataset, samples: Iterable[str]) -> Mask:
    return np.isin(list(map(fold, data.samples)), list(map(fold, samples)))


def common_harvest(fleet: Fleet, data: Dataset) -> list[str]:
    """Give all scans the usual cover, so that a check that ended between two is no difference."""
    return [mode(data.covered_by(fleet.stored.model))] * len(data)


def sample_means(data: Dataset, values: Floats, rows: Mask) -> Floats:
    """Average those ``rows`` of the ``values`` for each sample's key; NaN where it has none."""
    means = np.full((data.repeats.max() + 1, values.shape[1]), np.nan)
    means[np.unique(data.repeats[rows])] = group_means(values[rows], data.repeats[rows])
    return means


def find_mixed_up(fleet: Fleet, data: Dataset, sides: Iterable[str]) -> dict[str, list[str]]:
    """Return, by id, the sides on which a sample is not what it is on most of the others.

    ``sides`` has a name for each scan. Those with one name are from one instrument.
    """
    side_of, model = np.array(list(sides)), fleet.stored.model
    # Two instruments are compared at the level of the first, so the known ones go first.
    rows = np.argsort([bool(model.foreign_instrument(it)) for it in data.serials])
    spectra = {
        side: sample_means(data, data.absorbance, side_of == side)
        for side in dict.fromkeys(side_of[rows].tolist())
    }
    targets, serials = model.card["targets"], set(data.serials)
    usual = np.array([max(usual_error(model.card, t, it) for it in serials) for t in targets])
    spreads = np.array([it["validation"]["lab_spread"] for it in targets.values()])
    odd, compared = Counter[tuple[int, str]](), Counter[tuple[int, str]]()
    for one, other in combinations(spectra, 2):
        if len(both := np.flatnonzero(np.isfinite(spectra[one] + spectra[other])[:, 0])):
            gaps = _gaps(fleet, spectra[one][both], spectra[other][both])
            compared.update(product(both.tolist(), (one, other)))
            odd.update(product(both[_misfits(gaps, usual, spreads)].tolist(), (one, other)))
    names = dict(zip(data.repeats.tolist(), data.samples, strict=True))
    found: dict[str, list[str]] = {}
    for (key, side), count in sorted(odd.items()):
        if 2 * count > compared[key, side]:
            found.setdefault(names[key], []).append(side)
    return found


def _gaps(fleet: Fleet, one: Floats, other: Floats) -> Floats:
    """Return the differences in values and first scores, once the spectra's medians are equal."""
    terms = fleet.read(np.vstack([one, other + np.median(one - other, axis=0)]), fleet.blank).terms
    n_scores = terms.shape[1] - len(fleet.stored.model.targets) - 1
    kept = np.hstack([terms[:, n_scores:-1], terms[:, : min(n_scores, _SCORES_COMPARED)]])
    return kept[: len(one)] - kept[len(one) :]


def _misfits(gaps: Floats, expected: Floats, spreads: Floats) -> Mask:
    """``gaps`` has, between two instruments, each sample's difference in values and in scores.

    A wrong id mostly shows in both. One alone may be the noise of an instrument, or of repacking.
    """
    values, scores = np.split(gaps - np.median(gaps, axis=0), [len(expected)], axis=1)
    sizes, apart = np.abs(values), np.mean(scores**2, axis=1)
    # The lower median, since half of the samples may be wrong.
    scatter, usual_apart = (np.quantile(it, 0.5, axis=0, method="lower") for it in (sizes, apart))
    scatter *= SPREAD_PER_MEDIAN * (1 + _ROUGH_SAMPLES / len(gaps))
    excess = (sizes / (FAR_OFF * np.maximum(expected, scatter))).max(axis=1, initial=0)
    is_far = excess > np.where(apart > 2 * usual_apart, 1, 2)
    is_gross = (sizes > np.maximum(FAR_OFF * expected, spreads)).any(axis=1) | (not len(expected))
    is_misfit = is_far | (is_gross & (apart > _MOST_FOR_ONE_SAMPLE))
    # Without enough sound ones, the median may itself be a wrong sample's.
    is_hopeless = is_misfit.any() and np.sum(~is_misfit) < max(_FEWEST_SOUND, len(gaps) / 3)
    return np.asarray(is_misfit | is_hopeless)


def levelled(fleet: Fleet, absorbance: Floats, harvests: Sequence[str] | None = None) -> Reading:
    """Read one instrument's scans, whatever its state, with their median on the calibration's."""
    moved = absorbance + fleet.calibration[0] - np.median(absorbance, axis=0)
    return fleet.read(moved, fleet.blank, harvests)


def sound_scans(fleet: Fleet, data: Dataset) -> Dataset:
    """Name and leave out the scans that are flat, or alone in having a spike."""
    data, suspects = data.without_unusable()
    for suspect in suspects:
        note(suspect.notice)
    serials, is_spiked = np.array(data.serials), np.zeros(len(data), dtype=bool)
    for rows in (serials == it for it in set(data.serials)):
        distances = levelled(fleet, data.absorbance[rows]).distances
        is_spiked[rows] = is_odd(distances, fleet.stored.stage.limits) & is_spike(distances)
    if is_spiked.any():
        note(f"Left out for a spike in the scan: {listing(data.take(is_spiked).samples)}")
    return data.take(~is_spiked)
