"""What a model's card records of each adjustment and transfer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from nirmill_agent.model import Card
from nirmill_agent.model.checks import SAMPLES_TO_CHECK, checks_of
from nirmill_agent.model.harvest import today
from nirmill_drivers.arrays import Floats
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.targets import fitted_names, targets_of
from nirmill_training.data.training_record import training_record
from nirmill_training.model_file.revision import StoredModel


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


def adjustment_entry(corrections: Sequence[Correction]) -> dict[str, Any]:
    """Return the entry for the card's provenance. Each target's last correction is its latest."""
    recorded = ("slope", "intercept", "harvest", "rmse_before", "rmse_after")
    return {
        "kind": "adjust",
        "corrections": {
            it.target: {
                name: getattr(it, name) for name in recorded if getattr(it, name) is not None
            }
            for it in corrections
            if (it.slope, it.intercept) != (1, 0)
        },
    }


def revised_card(stored: StoredModel, data: Dataset | None, entry: Mapping[str, Any]) -> Card:
    """Record a revision, and the ``data`` that it was learnt from."""
    card = stored.new_card()
    if "harvests" in card:
        # A card of release 0.2.0 implies its checks by fields that this revision may change.
        card["checks"] = checks_of(card)
    n_samples = 0 if data is None else data.n_samples
    made = {"from_model": stored.model.id, "time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"}
    card["provenance"].append({**entry, **made, "samples": n_samples})
    if data is not None:
        card["simulated"] |= data.simulated
        if data.targets and data.n_samples >= SAMPLES_TO_CHECK:
            card["checked"] = today().isoformat()
        record = training_record(data)
        if earlier := card.get("revised_on"):
            spectra = sorted({*earlier["spectrum_hashes"], *record["spectrum_hashes"]})
            samples = sorted({*earlier["sample_hashes"], *record["sample_hashes"]})
            record |= {"spectrum_hashes": spectra, "sample_hashes": samples}
        card["revised_on"] = record
    return card


def ordered_since(card: Card) -> Floats:
    """Return (revisions + 1, fitted targets): the sum of the biases ordered after each revision."""
    names = fitted_names(targets_of(card))
    orders: list[dict[str, Any]] = [
        it["corrections"] if "why" in it else {} for it in card["provenance"]
    ] + [{}]
    biases = [[it[name]["intercept"] if name in it else 0.0 for name in names] for it in orders]
    return np.cumsum(biases[::-1], axis=0)[::-1]
