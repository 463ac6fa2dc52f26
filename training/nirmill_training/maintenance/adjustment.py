"""Corrects a model's bias or slope, where the lab's values support that."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from nirmill_agent.model import Model, TargetCard
from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError
from nirmill_training.data.dataset import Dataset
from nirmill_training.maintenance.checks import MIN_FOR_BIAS, MIN_FOR_SLOPE, Check
from nirmill_training.maintenance.correction import corrected_stage, require_useful, revised_card
from nirmill_training.maintenance.evidence import Evidence, gross
from nirmill_training.model_file.revision import StoredModel
from nirmill_training.validation.intervals import half_width
from nirmill_training.validation.metrics import rms
from nirmill_training.wording import figure, listing

_PLAUSIBLE_SLOPES = (0.5, 2.0)


class Correction(NamedTuple):
    """New value = ``intercept`` + ``slope`` times the old one."""

    target: str
    n: int
    slope: float
    intercept: float
    reason: str

    @property
    def is_change(self) -> bool:
        return (self.slope, self.intercept) != (1, 0)


def adjust_model(
    stored: StoredModel, data: Dataset, with_slope: bool
) -> tuple[bytes, list[Correction]]:
    """Return the adjusted file. Its intervals widen if these samples err more than they allow."""
    data = _without_flagged(stored.model, data)
    evidence = Evidence.gather(stored.model, data)
    cards = stored.card["targets"]
    corrections = [
        _correction(name, cards[name], evidence, column, with_slope)
        for column, name in enumerate(data.targets)
    ]
    is_new_instrument = any(map(stored.model.foreign_instrument, data.instruments))
    # With no bias to remove, enough samples still show that the model suits this instrument.
    vouches = is_new_instrument and all(each.n >= MIN_FOR_BIAS for each in corrections)
    if not vouches and not any(each.is_change for each in corrections):
        reasons = "; ".join(f"{each.target}: {each.reason}" for each in corrections)
        raise InputError(f"the data support no correction, so nothing was written ({reasons})")
    if is_new_instrument and not vouches:
        raise InputError(
            f"a new instrument needs {MIN_FOR_BIAS} lab values for each of the model's targets "
            f"({', '.join(data.targets)}); or run nirmill transfer with samples scanned on both"
        )

    slopes = np.array([each.slope for each in corrections])
    stage = corrected_stage(stored, slopes, np.array([each.intercept for each in corrections]))
    errors = evidence.nir @ stage.mixing + stage.bias - evidence.lab
    rmse, widths = np.array(
        [_errors_to_expect(*each) for each in zip(errors.T, cards.values(), strict=True)]
    ).T
    require_useful(stored.card, rmse, "check the lab file, or train again with these samples")
    growth = (widths / [card["validation"]["half_width"] for card in cards.values()]) ** 2
    stage = replace(
        stage, width_floor=stage.width_floor * growth, width_slopes=stage.width_slopes * growth
    )
    changes = {
        it.target: {"slope": it.slope, "intercept": it.intercept}
        for it in corrections
        if it.is_change
    }
    card = revised_card(stored, data, {"kind": "adjust", "corrections": changes}, rmse, widths)
    card["instrument"] = data.instruments or card["instrument"]
    return stored.revised(card, stage, data.absorbance), corrections


def _without_flagged(model: Model, data: Dataset) -> Dataset:
    """A few flagged scans are faulty or novel; if most are, it is the instrument that differs."""
    flagged = np.flatnonzero(model.run(data.absorbance, ["flags"])[0].any(axis=1))
    if 2 * len(flagged) > len(data):
        note("The guards flag most of these scans, and still will; see nirmill transfer.")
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
    _require_one_bias(name, nir - lab, np.array(evidence.instruments))
    low, high = card["range"]
    if not low - card["rmsecv"] <= np.nanmedian(lab) <= high + card["rmsecv"]:
        raise InputError(
            f"most lab values of '{name}' are outside the model's range of {figure(low)} to "
            f"{figure(high)}; check their unit and moisture basis, or train again with them"
        )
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


def _require_one_bias(name: str, errors: Floats, instruments: NDArray[np.str_]) -> None:
    apart = [errors[(instruments == each) & np.isfinite(errors)] for each in np.unique(instruments)]
    judged = [each for each in apart if len(each) >= MIN_FOR_BIAS // 2]
    if len(judged) > 1 and stats.f_oneway(*judged).pvalue < 0.01:
        raise InputError(
            f"the bias of '{name}' differs between these instruments; "
            "adjust for each in turn, with --instrument"
        )


def _errors_to_expect(errors: Floats, card: TargetCard) -> tuple[float, float]:
    """Return the RMSE and the interval's half width; neither may shrink on so few samples."""
    known, before = errors[np.isfinite(errors)], card["validation"]["half_width"]
    if len(known) < MIN_FOR_BIAS:
        return card["rmsecv"], before
    # As if each sample had been left out of the correction.
    left_out = known * len(known) / (len(known) - 1.5)
    return max(card["rmsecv"], rms(left_out)), max(
        before, half_width(left_out, np.arange(len(known)))
    )
