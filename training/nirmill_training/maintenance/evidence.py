"""New scans with lab values, set against what a model says of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nirmill_agent.model import Flag, Model
from nirmill_agent.model.card import spectrum_hash
from nirmill_agent.model.harvest import harvest_of
from nirmill_drivers.arrays import Floats, Indices, Mask
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.targets import reported, targets_of
from nirmill_training.data.training_record import seen_in_training
from nirmill_training.validation.folds import link, n_groups
from nirmill_training.validation.metrics import group_means
from nirmill_training.wording import listing

# Robust standard deviations.
_GROSS = 6.0
_SPIKE_SHARE = 0.25


def one_instrument(model: Model, scans: Spectra, instrument: str | None) -> Spectra:
    """Keep one instrument's scans, since each has its own bias; the model's own may mix."""
    names = np.array(scans.columns.get("instrument", [""] * len(scans)))
    present = sorted(set(names.tolist()) - {""})
    if instrument is None and (
        len(present) <= 1 or not any(map(model.foreign_instrument, present))
    ):
        return scans
    if instrument not in present:
        raise InputError(
            f"{scans.origin}: a correction is for one instrument, and those here are: "
            f"{listing(present) or 'not named'}; choose one with {option('instrument')}"
        )
    return scans.take(names == instrument)


def harvests_in(data: Dataset) -> list[str]:
    return [harvest_of(known) for known in data.harvests]


def gross(errors: Floats, expected: float) -> Mask:
    """Mark the errors so far from all the others that they are typos or mix-ups, not drift."""
    if not np.isfinite(errors).any():
        return np.zeros(len(errors), dtype=bool)
    off = np.abs(errors - np.nanmedian(errors))
    return np.asarray(off > _GROSS * max(1.48 * float(np.nanmedian(off)), expected))


def is_spike(distances: Floats) -> Mask:
    """Mark the scans in which one channel carries much of the residual."""
    _, _, residual, peak, _ = distances.T
    return np.asarray(peak > _SPIKE_SHARE * residual)


def independent(data: Dataset, *models: Model, replacing: bool = False) -> Dataset:
    """Leave out, and say so, the scans that cannot judge these models.

    With ``replacing``, the lab samples of earlier adjustments stay, to take their own places.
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
            f"{data.scans.origin}: no scan is left that is usable and that the model was not "
            "trained on; give new samples"
        )
    return data.take(~(unusable | seen))


def _among_lab_checks(model: Model, data: Dataset) -> Mask:
    kept = {spectrum for spectrum, *_ in model.card.get("lab_checks", {}).get("scans", ())}
    found = np.array([spectrum_hash(scan) in kept for scan in data.absorbance])
    return np.isin(data.repeats, data.repeats[found])


@dataclass(frozen=True)
class Evidence:
    """One row per sample, in the order scanned; repeats are averaged.

    Attributes
    ----------
    nir, lab : (samples, reported targets)
    flagged : the share of each sample's scans that the guards flag
    """

    samples: list[str]
    instruments: list[str]
    harvests: list[str]
    nir: Floats
    lab: Floats
    flagged: Floats

    @classmethod
    def gather(cls, model: Model, data: Dataset) -> Evidence:
        columns = data.scans.columns
        instruments = columns.get("instrument", [""] * len(data))
        # One id may stand for this year's sample and last year's, or be scanned on two units.
        values = (row.tobytes() for row in np.nan_to_num(data.lab, nan=np.inf))
        units = link(zip(data.repeats.tolist(), values, instruments, strict=True))
        first = np.unique(units, return_index=True)[1]
        order = _in_time_order(first, columns.get("time"))
        absorbance, harvests = data.scans.absorbance(model.wavelengths_nm), harvests_in(data)
        nir, flags = model.run(absorbance, ("value", "flags"), harvests)
        return cls(
            samples=[data.samples[row] for row in first[order]],
            instruments=[instruments[row] for row in first[order]],
            harvests=[harvests[row] for row in first[order]],
            nir=group_means(nir, units)[order],
            lab=reported(targets_of(model.card), data.lab)[first[order]],
            flagged=group_means(flags.any(axis=1).astype(float), units)[order],
        )


def _in_time_order(rows: Indices, times: Sequence[str] | None) -> Indices:
    # Only ISO times sort as text; any other table is taken to be in order already.
    if times is None or not all(times[row][4:5] == "-" for row in rows):
        return np.argsort(rows)
    return np.argsort([times[row] for row in rows], kind="stable")
