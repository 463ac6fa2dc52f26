"""What adjustments and transfers share: their checks, and their entries on the card."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from nirmill_agent.model import Card, TargetCard
from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.targets import mixing, targets_of
from nirmill_training.data.training_record import training_record
from nirmill_training.maintenance.checks import MIN_FOR_BIAS
from nirmill_training.model_file.output_stage import RegressionStage
from nirmill_training.model_file.revision import StoredModel
from nirmill_training.validation.folds import n_groups
from nirmill_training.validation.metrics import use_for
from nirmill_training.wording import figure, listing

# An error this near the samples' own spread no longer tells them apart.
_MOST_OF_SPREAD = 0.8
# Lab values may lie this share of the calibrated range beyond it.
_MOST_BEYOND_RANGE = 0.5
_DIFFERENT_BIAS_P = 0.01


class Correction(NamedTuple):
    """New value = ``intercept`` + ``slope`` times the old one, on average.

    Attributes
    ----------
    n : the lab samples behind it
    rmse_before, rmse_after : on those; for the latter, each is predicted from the others
    half_width : of a typical one's interval
    """

    target: str
    n: int
    slope: float
    intercept: float
    reason: str
    harvest: str | None = None
    rmse_before: float | None = None
    rmse_after: float | None = None
    half_width: float | None = None

    @property
    def is_change(self) -> bool:
        return (self.slope, self.intercept) != (1, 0)


def adjustment_entry(corrections: Sequence[Correction]) -> dict[str, Any]:
    """Return the entry for the card's provenance, with each target's latest correction."""
    changes = sorted((it for it in corrections if it.is_change), key=lambda it: it.harvest or "")
    told = ("slope", "intercept", "harvest", "rmse_before", "rmse_after")
    return {
        "kind": "adjust",
        "corrections": {
            it.target: {name: getattr(it, name) for name in told if getattr(it, name) is not None}
            for it in changes
        },
    }


def corrected_stage(stored: StoredModel, slopes: Floats, intercepts: Floats) -> RegressionStage:
    """Correct the fitted targets' present values, and derive the differences from the results."""
    stage, n = stored.stage, len(slopes)
    assert isinstance(stage, RegressionStage)
    derive = mixing(targets_of(stored.card))
    return replace(
        stage,
        mixing=stage.mixing[:, :n] * slopes @ derive,
        bias=(stage.bias[:n] * slopes + intercepts) @ derive,
    )


def revised_card(stored: StoredModel, data: Dataset | None, entry: Mapping[str, Any]) -> Card:
    """Record a revision, and the ``data`` that it was learnt from."""
    card = stored.new_card()
    now = datetime.now(UTC)
    n_samples = 0 if data is None else data.n_samples
    card["provenance"].append(
        {
            **entry,
            "from_model": stored.model.id,
            "time": f"{now:%Y-%m-%dT%H:%M:%SZ}",
            "samples": n_samples,
        }
    )
    if data is not None:
        card["simulated"] |= data.simulated
        if data.targets and data.n_samples >= MIN_FOR_BIAS:
            card["checked"] = now.date().isoformat()
        record = training_record(data)
        if earlier := card.get("revised_on"):
            spectra = sorted({*earlier["spectrum_hashes"], *record["spectrum_hashes"]})
            samples = sorted({*earlier["sample_hashes"], *record["sample_hashes"]})
            record |= {"spectrum_hashes": spectra, "sample_hashes": samples}
        card["revised_on"] = record
    return card


def record_errors(card: Card, rmse: Floats, half_widths: Floats) -> None:
    """Put the errors to expect after a revision on the card."""
    for target, error, width in zip(card["targets"].values(), rmse, half_widths, strict=True):
        before = target["validation"]
        added = width**2 - before["half_width"] ** 2
        if error > target["rmsecv"]:
            target["rmsecv"] = float(error)
            spread = before["lab_spread"]
            # The other figures were those of the original model.
            target["validation"] = {"fit_for": use_for(spread, error), "lab_spread": spread}
        target["validation"]["half_width"] = float(width)
        if wider := before.get("new_harvest_half_width"):
            target["validation"]["new_harvest_half_width"] = float(np.sqrt(wider**2 + added))


def require_enough_for_instrument(data: Dataset) -> None:
    if min(n_groups(data.repeats[np.isfinite(lab)]) for lab in data.lab.T) < MIN_FOR_BIAS:
        raise InputError(
            f"a new instrument needs {MIN_FOR_BIAS} lab values for each of the model's targets "
            f"({listing(data.targets)}); or transfer the model, with samples scanned on both"
        )


def require_near_range(name: str, target: TargetCard, lab: Floats) -> None:
    low, high = target["range"]
    margin = max(_MOST_BEYOND_RANGE * (high - low), target["rmsecv"])
    if not low - margin <= np.nanmedian(lab) <= high + margin:
        raise InputError(
            f"most lab values of '{name}' are far outside the model's range of {figure(low)} to "
            f"{figure(high)}; check their unit and moisture basis, or train again with them"
        )


def require_one_bias(
    targets: Sequence[str], all_errors: Floats, instruments: ArrayLike, harvests: ArrayLike
) -> None:
    """Refuse to pool instruments that err differently on one harvest. Each row is a sample."""
    instruments, harvests = np.asarray(instruments), np.asarray(harvests)
    for name, errors in zip(targets, all_errors.T, strict=False):
        for harvest in np.unique(harvests):
            known = np.isfinite(errors) & (harvests == harvest)
            apart = [errors[known & (instruments == each)] for each in np.unique(instruments)]
            judged = [each for each in apart if len(each) >= MIN_FOR_BIAS // 2]
            if len(judged) > 1 and scipy.stats.f_oneway(*judged).pvalue < _DIFFERENT_BIAS_P:
                raise InputError(
                    f"the bias of '{name}' differs between these instruments; "
                    f"adjust the original model for each, with {option('instrument')}"
                )


def require_useful(card: Card, rmse: Floats, remedy: str, growth: float = 1.5) -> None:
    """Refuse errors near the samples' spread, unless they are within ``growth`` of the RMSECV."""
    for (name, target), error in zip(card["targets"].items(), rmse, strict=True):
        spread = target["validation"]["lab_spread"]
        if error > max(_MOST_OF_SPREAD * spread, growth * target["rmsecv"]):
            raise InputError(
                f"even corrected, '{name}' would err by {figure(error)}, where the calibration "
                f"samples differ by only {figure(spread)}, so nothing was written; {remedy}"
            )
