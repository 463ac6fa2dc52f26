"""The classes in a label column, and folds that keep every class in training."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from nirmill_agent.model.kinds import class_key
from nirmill_drivers.arrays import Indices, Split
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError
from nirmill_drivers.spectra import Spectra
from nirmill_drivers.text import counted
from nirmill_training.data.columns import cells
from nirmill_training.validation.folds import n_groups

#: The class number of a label that a model does not know.
UNKNOWN = -1


def classes_in(scans: Spectra, label: str) -> tuple[list[str], Indices]:
    """Return each class under its commonest spelling, sorted, and each scan's class number."""
    labels = cells(scans, label)
    spellings = {class_key(text): text for text, _ in reversed(Counter(labels).most_common())}
    names = [" ".join(spellings[key].split()) for key in sorted(spellings) if key]
    return names, class_numbers(labels, names)


def class_numbers(labels: Sequence[str], names: Sequence[str]) -> Indices:
    numbers = {class_key(name): number for number, name in enumerate(names)}
    return np.array([numbers.get(class_key(label), UNKNOWN) for label in labels], dtype=np.intp)


def class_sizes(classes: Indices, groups: Indices) -> Indices:
    """Count each class's independent samples."""
    return np.array([n_groups(groups[classes == number]) for number in range(classes.max() + 1)])


def labelled_scans(scans: Spectra, label: str) -> Spectra:
    """Keep the scans that name their class."""
    has_label = np.array([bool(class_key(cell)) for cell in cells(scans, label)])
    if not has_label.any():
        raise InputError(
            "no_classes",
            "{origin}: '{label}' is blank in every row; fill in the classes",
            origin=scans.origin,
            label=label,
        )
    if not has_label.all():
        note(f"Left out {counted(np.sum(~has_label), 'scan')} with no '{label}'.")
    return scans.take(has_label)


def class_folds(groups: Indices, classes: Indices, n_folds: int, seed: int) -> list[Split]:
    """Deal each class's shuffled groups into the folds in turn.

    Rows whose class would be missing from training stay there, and are never tested.
    """
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    shuffled = np.random.default_rng(seed).permutation(len(first_rows))
    turns = np.argsort(np.lexsort((shuffled, classes[first_rows])))
    fold_of_row = (turns % n_folds)[group_of_row]
    splits = []
    for fold in range(n_folds):
        is_tested = (fold_of_row == fold) & np.isin(classes, classes[fold_of_row != fold])
        if is_tested.any():
            splits.append((np.flatnonzero(~is_tested), np.flatnonzero(is_tested)))
    return splits
