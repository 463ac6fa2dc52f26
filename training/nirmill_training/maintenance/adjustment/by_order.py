"""A bias correction that someone orders, without lab values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nirmill_agent.model import Card
from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_training.data.targets import fitted_names, targets_of
from nirmill_training.maintenance.correction import (
    Correction,
    adjustment_entry,
    revised_card,
    shifted_stage,
)
from nirmill_training.model_file.revision import StoredModel
from nirmill_training.wording import figure, listing

_MAX_REASON_CHARACTERS = 500


def adjust_by_order(
    stored: StoredModel, biases: Mapping[str, float], why: str
) -> tuple[bytes, list[Correction]]:
    """Return the file with each bias added to every reading of its target."""
    why = " ".join(why.split())
    if not 0 < len(why) <= _MAX_REASON_CHARACTERS:
        raise InputError(
            "bias_needs_why",
            "{bias_option} needs {why_option} with the reason, in up to {max_reason_characters} "
            "characters; the model keeps it on record",
            bias_option=option("bias"),
            why_option=option("why"),
            max_reason_characters=_MAX_REASON_CHARACTERS,
        )
    fitted = fitted_names(targets_of(stored.card))
    for name, bias in biases.items():
        asked = option("bias", [f"{name}={bias:g}"])
        if name not in fitted:
            raise InputError(
                "bias_of_derived",
                "{asked}: it is derived from others; correct {fitted}",
                asked=asked,
                fitted=listing(fitted),
            )
        low, high = stored.card["targets"][name]["range"]
        if not 0 < abs(bias) <= high - low:
            raise InputError(
                "bad_bias",
                "{asked}: give a number other than 0, and within the {span} that the whole "
                "calibration spans",
                asked=asked,
                span=figure(high - low),
            )
    stage = shifted_stage(stored, np.array([biases.get(name, 0.0) for name in fitted]))
    corrections = [Correction(name, 0, 1.0, bias, why) for name, bias in biases.items()]
    card = revised_card(stored, None, adjustment_entry(corrections) | {"why": why})
    return stored.revised(card, stage.constants()), corrections


def ordered_since(card: Card) -> Floats:
    """Return, for each number of revisions, the fitted targets' biases that were ordered later."""
    names = fitted_names(targets_of(card))
    orders: list[dict[str, Any]] = [
        it["corrections"] if "why" in it else {} for it in card["provenance"]
    ] + [{}]
    biases = [[it[name]["intercept"] if name in it else 0.0 for name in names] for it in orders]
    return np.cumsum(biases[::-1], axis=0)[::-1]
