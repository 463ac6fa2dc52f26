"""Corrects the bias or slope of a model of format 1, which cannot tell harvests apart."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nirmill_agent.model import Model, TargetCard
from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.targets import reported, targets_of
from nirmill_training.maintenance.checks import MIN_FOR_BIAS, MIN_FOR_SLOPE, Check
from nirmill_training.maintenance.correction import (
    Correction,
    adjustment_entry,
    corrected_stage,
    record_errors,
    require_enough_for_instrument,
    require_near_range,
    require_one_bias,
    require_useful,
    revised_card,
)
from nirmill_training.maintenance.evidence import Evidence, gross
from nirmill_training.model_file.revision import StoredModel
from nirmill_training.validation.intervals import half_width
from nirmill_training.validation.metrics import rms
from nirmill_training.wording import figure, listing

_PLAUSIBLE_SLOPES = (0.5, 2.0)
# A correction fits between one number and two: a bias, and perhaps a slope.
_FITTED_NUMBERS = 1.5


def adjust_by_line(
    stored: StoredModel, data: Dataset, with_slope: bool
) -> tuple[bytes, list[Correction]]:
    """Return the adjusted file. Its intervals widen if these samples err more than they allow."""
    note("A model of format 1 takes only a bias or slope; train it again to learn harvests.")
    data = _without_flagged(stored.model, data)
    evidence = Evidence.gather(stored.model, data)
    errors = evidence.nir - evidence.lab
    require_one_bias(data.targets, errors, evidence.instruments, evidence.harvests)
    cards = stored.card["targets"]
    corrections = [
        _correction(name, cards[name], evidence, column, with_slope)
        for column, name in enumerate(data.targets)
    ]
    # With no bias to remove, enough samples still show that the model suits a new instrument.
    if any(map(stored.model.foreign_instrument, data.instruments)):
        require_enough_for_instrument(data)
    elif not any(each.is_change for each in corrections):
        reasons = "; ".join(f"{each.target}: {each.reason}" for each in corrections)
        raise InputError(f"the data support no correction, so nothing was written ({reasons})")

    slopes, intercepts = np.array([(each.slope, each.intercept) for each in corrections]).T
    corrected = evidence.nir[:, : len(slopes)] * slopes + intercepts
    errors = reported(targets_of(stored.card), corrected) - evidence.lab
    rmse, widths = np.array(
        [_errors_to_expect(*each) for each in zip(errors.T, cards.values(), strict=True)]
    ).T
    require_useful(stored.card, rmse, "check the lab file, or train again with these samples")
    growth = (widths / [card["validation"]["half_width"] for card in cards.values()]) ** 2
    stage = corrected_stage(stored, slopes, intercepts)
    stage = replace(
        stage, width_floor=stage.width_floor * growth, width_slopes=stage.width_slopes * growth
    )
    card = revised_card(stored, data, adjustment_entry(corrections))
    record_errors(card, rmse, widths)
    card["instrument"] = data.instruments or card["instrument"]
    return stored.revised(card, stage.constants(), data.absorbance), corrections


def _without_flagged(model: Model, data: Dataset) -> Dataset:
    """A few flagged scans are faulty or novel; if most are, it is the instrument that differs."""
    flagged = np.flatnonzero(model.run(data.absorbance, ["flags"])[0].any(axis=1))
    if 2 * len(flagged) > len(data):
        note(
            "The guards flag most of these scans, and still will; a transfer moves the guards too."
        )
        return data
    if len(flagged):
        note(f"Left out {len(flagged)} flagged scans: {listing(data.take(flagged).samples)}")
    return data.take(np.setdiff1d(np.arange(len(data)), flagged))


def _correction(
    name: str, card: TargetCard, evidence: Evidence, column: int, with_slope: bool
) -> Correction:
    nir, lab = evidence.nir[:, column], evidence.lab[:, column]
    if (n := int(np.isfinite(lab).sum())) < MIN_FOR_BIAS:
        return Correction(name, n, 1.0, 0.0, f"{n} samples, and bias needs {MIN_FOR_BIAS}")
    if (mistyped := gross(nir - lab, card["rmsecv"])).any():
        samples = listing([evidence.samples[row] for row in np.flatnonzero(mistyped)])
        raise InputError(
            f"'{name}' of {samples} is far further off than the other samples', and would bend the "
            "correction; check that scan and lab value, and correct or remove the row"
        )
    require_near_range(name, card, lab)
    check = Check.of(nir[np.isfinite(lab)], lab[np.isfinite(lab)], card)
    if with_slope and check.has_slope:
        if not _PLAUSIBLE_SLOPES[0] <= check.slope <= _PLAUSIBLE_SLOPES[1]:
            raise InputError(
                f"a slope of {figure(check.slope)} for '{name}' is no drift; "
                "check the lab's values and their unit, or train again with them"
            )
        return Correction(name, n, check.slope, check.intercept, "the slope differs from 1")
    declined = ""
    if with_slope:
        needs = f"a slope needs {MIN_FOR_SLOPE} samples"
        declined = f"{needs}, " if n < MIN_FOR_SLOPE else "the data support no slope correction, "
    bias = f"{declined}the bias of {figure(check.bias)}"
    if check.has_bias:
        return Correction(name, n, 1.0, -check.bias, f"{bias} is significant")
    return Correction(name, n, 1.0, 0.0, f"{bias} is within chance, ±{figure(check.bias_limit)}")


def _errors_to_expect(errors: Floats, card: TargetCard) -> tuple[float, float]:
    """Return the RMSE and the interval's half width; neither may shrink on so few samples."""
    known, before = errors[np.isfinite(errors)], card["validation"]["half_width"]
    if len(known) < MIN_FOR_BIAS:
        return card["rmsecv"], before
    # As if each sample had been left out of the correction.
    left_out = known * len(known) / (len(known) - _FITTED_NUMBERS)
    return max(card["rmsecv"], rms(left_out)), max(
        before, half_width(left_out, np.arange(len(known)))
    )
