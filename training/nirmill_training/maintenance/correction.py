"""What adjustments and transfers share: their entries on the card."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from nirmill_agent.model import Card
from nirmill_agent.model.checks import SAMPLES_TO_CHECK, checks_of, cover_today
from nirmill_agent.model.harvest import today
from nirmill_agent.model.rating import use_for
from nirmill_drivers.arrays import Floats
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.targets import mixing, targets_of
from nirmill_training.data.training_record import training_record
from nirmill_training.model_file.output_stage import RegressionStage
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
    told = ("slope", "intercept", "harvest", "rmse_before", "rmse_after")
    return {
        "kind": "adjust",
        "corrections": {
            it.target: {name: getattr(it, name) for name in told if getattr(it, name) is not None}
            for it in corrections
            if (it.slope, it.intercept) != (1, 0)
        },
    }


def shifted_stage(stored: StoredModel, biases: Floats) -> RegressionStage:
    """Add to the fitted targets' readings, and so to the differences between them."""
    assert isinstance(stored.stage, RegressionStage)
    return replace(stored.stage, bias=stored.stage.bias + biases @ mixing(targets_of(stored.card)))


def revised_card(stored: StoredModel, data: Dataset | None, entry: Mapping[str, Any]) -> Card:
    """Record a revision, and the ``data`` that it was learnt from."""
    card = stored.new_card()
    if "harvests" in card:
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


def rate(card: Card, checked_widths: Floats, unchecked_widths: Floats) -> None:
    """Say what each target is fit for today, given a typical scan's half widths."""
    checked = cover_today(checks_of(card)).checked if "harvests" in card else card["targets"]
    for (name, target), *widths in zip(
        card["targets"].items(), unchecked_widths, checked_widths, strict=True
    ):
        figures = target["validation"]
        figures["fit_for"] = use_for(figures["lab_spread"], widths[name in checked])
