"""New scans with lab values, set against what a model says of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from nirmill_agent.model import Card, Flag, Model
from nirmill_agent.model.card import InstrumentCard, instrument_of, spectrum_hash
from nirmill_agent.model.checks import covers_of, harvests_checked_by
from nirmill_drivers.arrays import Floats, Indices, Mask
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.lab.source import LabSource
from nirmill_training.data.lab_screening import Screening, screen
from nirmill_training.data.targets import fitted_names, labelled, reported, targets_of
from nirmill_training.data.training_record import seen_in_training
from nirmill_training.validation.folds import link, n_groups
from nirmill_training.validation.metrics import group_means
from nirmill_training.wording import listing

_SPIKE_SHARE = 0.25
# A scan is odd if it is this many times as far out as both its limit and the median scan.
_ODD_OF_LIMIT, _ODD_OF_MEDIAN = 5.0, 10.0


def is_odd(distances: Floats, limits: Floats) -> Mask:
    """Mark the scans that are unlike both the calibration and the other scans."""
    bound = np.maximum(_ODD_OF_LIMIT * limits, _ODD_OF_MEDIAN * np.median(distances, axis=0))
    return np.asarray((distances > bound).any(axis=1))


def is_spike(distances: Floats) -> Mask:
    """Mark the scans in which one channel carries much of the residual."""
    _, _, residual, peak, _ = distances.T
    return np.asarray(peak > _SPIKE_SHARE * residual)


def new_samples(
    scans: Spectra, source: LabSource, *models: Model, replacing: bool = False
) -> Dataset:
    """Return the `independent` scans that have lab values, on the first model's terms."""
    data = labelled(scans, models[0].wavelengths_nm, targets_of(models[0].card), source)
    return independent(data.with_lab_values(), *models, replacing=replacing)


def independent(data: Dataset, *models: Model, replacing: bool = False) -> Dataset:
    """Leave out, and say so, the scans that cannot judge these models.

    With ``replacing``, the lab samples of earlier adjustments stay, so that newer values count.
    """
    unusable, seen = np.zeros((2, len(data)), dtype=bool)
    for model in models:
        own = data.on_axis(model.wavelengths_nm)
        unusable |= model.run(own.absorbance, ["flags"])[0][:, 0] & Flag.UNUSABLE > 0
        seen |= seen_in_training(model.card["training"], own)
        if "revised_on" in model.card:
            is_replaced = _among_lab_checks(model, own) & replacing
            seen |= seen_in_training(model.card["revised_on"], own) & ~is_replaced
    if unusable.any():
        note(f"Left out {unusable.sum()} invalid scans.")
    if seen.any():
        note(f"Left out {n_groups(data.repeats[seen])} samples that the model was trained on.")
    if (unusable | seen).all():
        raise InputError(
            "all_learnt",
            "{origin}: the model has learnt from every usable sample; give new samples",
            origin=data.scans.origin,
        )
    return data.take(~(unusable | seen))


def _among_lab_checks(model: Model, data: Dataset) -> Mask:
    kept = {spectrum for spectrum, *_ in model.card.get("lab_checks", {}).get("scans", ())}
    found = np.array([spectrum_hash(scan) in kept for scan in data.absorbance])
    return np.isin(data.repeats, data.repeats[found])


def predates(instrument: InstrumentCard, scanned: str, revision: int) -> bool:
    """Whether a correction has moved an instrument's readings since one of its scans.

    ``scanned`` is its day, if known, and ``revision`` the model's number of them when it came.
    """
    if revision + 1 == instrument["revision"] or not any(instrument["moved"]):
        return False
    return revision < instrument["revision"] or "" < scanned < instrument["since"]


def predate_corrections(card: Card, data: Dataset) -> Mask:
    """Mark the scans that the model may misread, since their instrument has moved after them."""
    kept = card.get("lab_checks", {}).get("scans", ())
    revisions = {spectrum: cells[6] for spectrum, *cells in kept if cells[6:]}
    found = np.zeros(len(data), dtype=bool)
    for row, (serial, when) in enumerate(zip(data.serials, data.whens, strict=True)):
        if (instrument := instrument_of(card, serial)) and any(instrument["moved"]):
            revision = revisions.get(spectrum_hash(data.absorbance[row]), len(card["provenance"]))
            found[row] = predates(instrument, str(when.day or ""), revision)
    return found


def with_values(samples: Iterable[str], values: Floats, chosen: Mask) -> str:
    """List the ``chosen`` samples, each with its value."""
    rows = compress(zip(samples, values, strict=True), chosen)
    return listing([f"{sample} ({value:g})" for sample, value in rows])


def by_sample(
    keys: Indices, instruments: Iterable[str], *arrays: Floats
) -> tuple[Indices, list[Floats]]:
    """Average the scans of each sample on each instrument. Also return the first scan of each."""
    rows = link(zip(keys.tolist(), instruments, strict=True))
    with np.errstate(invalid="ignore"):
        means = [
            group_means(np.nan_to_num(it), rows) / group_means(np.isfinite(it), rows)
            for it in arrays
        ]
    return np.unique(rows, return_index=True)[1], means


@dataclass(frozen=True)
class Evidence:
    """One row for each sample on each instrument.

    Attributes
    ----------
    keys : of the physical samples
    harvests : the one that each row would check
    nir, widths : (rows, reported targets), the readings and their unchecked half widths
    given : (rows, fitted targets), the lab's values
    """

    card: Card
    samples: NDArray[np.str_]
    keys: Indices
    instruments: NDArray[np.str_]
    harvests: NDArray[np.str_]
    nir: Floats
    widths: Floats
    given: Floats

    @classmethod
    def gather(cls, model: Model, data: Dataset) -> tuple[Evidence, Floats, Mask]:
        """Return the evidence, each row's share of flagged scans, and its checked targets."""
        data = data.on_axis(model.wavelengths_nm)
        nir, flags = data.run(model, "value", "flags")
        # Without the scans' harvests, the graph gives the intervals that hold without a check.
        middle, high = model.run(data.absorbance, ("value", "high"), None, data.serials)
        first, (nir, widths, given, flagged) = by_sample(
            data.repeats, data.serials, nir, high - middle, data.lab, np.sign(flags.max(axis=1))
        )
        evidence = cls(
            card=model.card,
            samples=np.array(data.samples)[first],
            keys=data.repeats[first],
            instruments=np.array(data.serials)[first],
            harvests=np.array(harvests_checked_by(data.whens))[first],
            nir=nir,
            widths=widths,
            given=given,
        )
        covers = covers_of(model.kind.checks, [data.whens[row] for row in first])
        is_checked = np.array([[name in it.checked for name in model.targets] for it in covers])
        return evidence, flagged, is_checked

    def take(self, rows: Indices) -> Evidence:
        return Evidence(self.card, *(getattr(self, it.name)[rows] for it in fields(self)[1:]))

    @cached_property
    def screenings(self) -> dict[str, Screening]:
        """What is wrong with the lab's values, by fitted target."""
        cards, kinds = self.card["targets"], link(zip(self.harvests, self.instruments, strict=True))
        columns = zip(self.nir.T, self.given.T, self.widths.T, strict=False)
        names = fitted_names(targets_of(self.card))
        return {
            name: screen(name, cards[name], *it, kinds)
            for name, it in zip(names, columns, strict=True)
        }

    @cached_property
    def entered(self) -> Floats:
        """The lab's values and the differences between them, as (rows, reported targets)."""
        return reported(targets_of(self.card), self.given)

    @cached_property
    def lab(self) -> Floats:
        """Those `entered`, without the mistyped values and what derives from them."""
        is_mistyped = np.column_stack([it.is_mistyped for it in self.screenings.values()])
        return reported(targets_of(self.card), np.where(is_mistyped, np.nan, self.given))

    def require_sense(self, unsettled: Mapping[str, str]) -> None:
        """``unsettled`` says, for some targets, why their unit or basis is in doubt."""
        doubts = (*unsettled.values(), *(it.doubt for it in self.screenings.values()))
        if doubt := next(filter(None, doubts), None):
            raise InputError("correction_refused", "nothing was corrected: {doubt}", doubt=doubt)
