"""A bias or slope correction: its stage for the graph, and its entry on the card."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from nirmill_agent.model import Card
from nirmill_drivers.arrays import Floats
from nirmill_drivers.errors import InputError
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.targets import mixing
from nirmill_training.data.training_record import training_record
from nirmill_training.maintenance.evidence import targets_of
from nirmill_training.model_file.output_stage import RegressionStage
from nirmill_training.model_file.revision import StoredModel
from nirmill_training.tasks.regression.assessment import use_for
from nirmill_training.wording import figure

# An error this near the samples' own spread tells them apart no longer.
_MOST_OF_SPREAD = 0.8


def corrected_stage(stored: StoredModel, slopes: Floats, intercepts: Floats) -> RegressionStage:
    """Correct the fitted targets, and derive the differences from the corrected values."""
    assert isinstance(stored.stage, RegressionStage)
    derive = mixing(targets_of(stored.card))
    matrix = np.zeros((derive.shape[1],) * 2)
    matrix[: len(derive)] = slopes[:, None] * derive
    return replace(stored.stage, mixing=matrix, bias=intercepts @ derive)


def revised_card(
    stored: StoredModel,
    data: Dataset,
    entry: Mapping[str, Any],
    rmse: Floats | None = None,
    half_widths: Floats | None = None,
) -> Card:
    """Record a revision that was learnt from ``data``, and the errors to expect after it."""
    card = stored.new_card()
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    card["provenance"].append(
        {**entry, "from_model": stored.model.id, "time": now, "samples": data.n_samples}
    )
    card["simulated"] |= data.simulated
    # Samples that set a correction can no longer judge the model.
    added, training = training_record(data), card["training"]
    training["spectrum_hashes"] = sorted({*training["spectrum_hashes"], *added["spectrum_hashes"]})
    training["sample_hashes"] = sorted({*training["sample_hashes"], *added["sample_hashes"]})
    if rmse is not None and half_widths is not None:
        for target, error, width in zip(card["targets"].values(), rmse, half_widths, strict=True):
            if error > target["rmsecv"]:
                target["rmsecv"] = float(error)
                spread = target["validation"]["lab_spread"]
                # The other figures were those of the original model.
                target["validation"] = {"fit_for": use_for(spread, error), "lab_spread": spread}
            target["validation"]["half_width"] = float(width)
    return card


def require_useful(card: Card, rmse: Floats, remedy: str) -> None:
    for (name, target), error in zip(card["targets"].items(), rmse, strict=True):
        spread = target["validation"]["lab_spread"]
        if error > max(_MOST_OF_SPREAD * spread, 1.5 * target["rmsecv"]):
            raise InputError(
                f"even corrected, '{name}' would err by {figure(error)}, where the calibration "
                f"samples differ by only {figure(spread)}, so nothing was written; {remedy}"
            )
