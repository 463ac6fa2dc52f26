"""Reads each target's error model back from a model file."""

from nirmill_agent.model import Card
from nirmill_training.data.targets import mixing, targets_of
from nirmill_training.model_file.harvest_stage import CHECKED_SLOT, HarvestStage
from nirmill_training.validation.error_model import ErrorModel, value_coefficients


def error_models(card: Card, stage: HarvestStage) -> list[ErrorModel]:
    derive, models = mixing(targets_of(card)), []
    for target, width, of_fitted in zip(
        card["targets"].values(), stage.slots[CHECKED_SLOT].squared_widths, derive.T, strict=True
    ):
        it = target["error_model"]
        leverage = (width * (it["reach"] * it["noise"]) ** -2).plus(-1)
        n_deviations = len(width.diagonal) - len(derive) - 1
        spread = target["validation"]["lab_spread"]
        value = value_coefficients(n_deviations, of_fitted, it["lab_mean"], spread)
        models.append(ErrorModel(leverage, value, it["noise"], it["reach"], it["harvest_scale"]))
    return models
