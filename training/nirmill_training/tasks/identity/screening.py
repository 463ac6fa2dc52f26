"""Which scans and classes an identity model can learn from."""

from __future__ import annotations

import numpy as np

from nirmill_drivers.arrays import Mask
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem
from nirmill_training.data.dataset import Dataset, Suspect
from nirmill_training.data.screening import screen_scans
from nirmill_training.tasks.identity.classes import class_sizes, classes_in
from nirmill_training.tasks.task import repeats_count_once
from nirmill_training.validation.folds import n_groups
from nirmill_training.validation.nested import MIN_GROUPS
from nirmill_training.wording import listing

#: As ``group``: every scan is a sample of its own.
EVERY_SCAN = "scan"
MAX_CLASSES = 200
#: With fewer independent samples, a class's hit rate is little more than a guess.
FEW_SAMPLES = 10
# Dropping more of the scans than this would answer another question than was asked.
_MOST_LEFT_OUT = 0.25


def screen_classes(data: Dataset, label: str, seed: int) -> tuple[Dataset, list[Suspect]]:
    """Screen each class by itself, since beside the others a rare class would look corrupt."""
    data, suspects = data.without_unusable()
    names, classes = classes_in(data.scans, label)
    if not 2 <= len(names) <= MAX_CLASSES:
        raise InputError(
            "class_count",
            "{origin}: '{label}' names {n_names} classes ({names}), and an identity model takes "
            "2 to {max_classes}. For one class train an authenticity model, and for a number a "
            "calibration",
            origin=data.scans.origin,
            label=label,
            n_names=len(names),
            names=listing(names, 5),
            max_classes=MAX_CLASSES,
        )
    if joined := [name for name in names if ";" in name]:
        raise InputError(
            "class_with_semicolon",
            "{origin}: the class '{name}' has a semicolon, which separates the candidates in "
            "results; rename it",
            origin=data.scans.origin,
            name=joined[0],
        )
    kept = []
    for number in range(len(names)):
        own = data.take(classes == number)
        if n_groups(own.groups) >= FEW_SAMPLES:
            screened = screen_scans(own, seed)
            own = screened.data
            suspects += screened.suspects
        kept.append(own.rows)
    return data.take(np.isin(data.rows, np.concatenate(kept))), suspects


def with_enough_samples(data: Dataset, label: str, group: str | None) -> tuple[Dataset, list[str]]:
    """Leave out the classes that are too small to validate. Return the rest, and warnings."""
    names, classes = classes_in(data.scans, label)
    sizes = class_sizes(classes, data.groups)

    def those(which: Mask) -> str:
        return listing([f"{names[number]} ({sizes[number]})" for number in np.flatnonzero(which)])

    too_few = sizes < MIN_GROUPS
    if (~too_few).sum() < 2 or too_few[classes].mean() > _MOST_LEFT_OUT:
        raise InputError(_too_few_message(data, those(too_few), sizes.max() == 1, group))
    warnings = []
    if too_few.any():
        warnings.append(
            f"Left out the classes with fewer than {MIN_GROUPS} independent samples, which is "
            f"too few to validate: {those(too_few)}. The model does not know them; add lots."
        )
    if (few := ~too_few & (sizes < FEW_SAMPLES)).any():
        warnings.append(
            f"These classes have too few independent samples for a dependable hit rate: "
            f"{those(few)}. Aim for {2 * FEW_SAMPLES} lots of each."
        )
    if group == EVERY_SCAN:
        warnings.append(
            "Every scan was counted as a sample of its own. The figures show how well these "
            "very lots are recognised, and nothing of other lots of the same classes."
        )
    return data.take(~too_few[classes]), warnings


def _too_few_message(data: Dataset, classes: str, has_one_each: bool, group: str | None) -> str:
    problem = f"these classes have too few independent samples: {classes}"
    if has_one_each:
        problem = "each class has only one lot, so a model would learn the lots and not the classes"
    merged = group is None and n_groups(data.groups) < len(set(data.samples))
    return Problem(
        "too_few_lots",
        "{origin}: {problem}. Scan at least {least} lots of each class, and better {better}, each "
        "under its own sample id{once}. To recognise only these very lots, pass {group_option}",
        origin=data.scans.origin,
        problem=problem,
        least=MIN_GROUPS,
        better=2 * FEW_SAMPLES,
        once=repeats_count_once() if merged else "",
        group_option=option("group", EVERY_SCAN),
    )
