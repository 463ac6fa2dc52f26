"""Screens lab values before there is a model: quick held-out fits stand in for its readings."""

from dataclasses import replace

import numpy as np

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.data.dataset import Dataset, Suspect
from nirmill_training.data.lab_screening import FAR_OFF, far_off
from nirmill_training.estimators.pls_kernel import fit_pls, squared_errors
from nirmill_training.estimators.recipes import choose_recipes
from nirmill_training.validation.folds import grouped_folds, n_groups
from nirmill_training.wording import figure

# In robust standard deviations of the held-out error. Beyond this, a lab value is listed: about 1
# sound value in 2,000 is, if errors are normal.
_DOUBTFUL = 3.5
# A value is left out where it alone would add this share to the mean squared error.
_HARMFUL_SHARE = 0.3
# That bound is kept within these many standard deviations, since a quick fit errs unevenly.
_MISTYPED = (7.0, 12.0)
# In small sets the spread is uncertain, so the bound is at least this over the number of samples.
_MISTYPED_TIMES_SAMPLES = 200.0
# More typos than this share of the samples, but at least 2 and at most 10, are not looked for.
_MOST_MISTYPED_SHARE, _MISTYPED_COUNTS = 0.03, (2, 10)
_QUICK_RECIPES = ("raw", "snv", "snv,d1:7", "d2:15")
_QUICK_FOLDS, _QUICK_COMPONENTS = 10, 15
_WHOLE_SPECTRUM = np.array([[0]])
# Nine in ten normal errors lie within this many standard deviations.
_NORMAL_90 = 1.645


def screen_lab(data: Dataset, seed: int) -> tuple[Dataset, list[Suspect]]:
    """Blank each lab value that the other samples contradict beyond doubt."""
    lab, suspects = data.lab.copy(), []
    recipes = choose_recipes((), _QUICK_RECIPES, data.wavelengths_nm)
    views = [recipe.apply(data.absorbance) for recipe in recipes]
    for name, values in zip(data.targets, lab.T, strict=True):
        for _ in range(int(np.clip(_MOST_MISTYPED_SHARE * data.n_samples, *_MISTYPED_COUNTS))):
            found = _mistyped(views, values, data, seed)
            if found is None:
                break
            rows, expected = found
            reason = _disagreement(name, values[rows[0]], expected)
            suspects.append(Suspect(data.samples[rows[0]], reason, True))
            values[rows] = np.nan
    return replace(data, lab=lab), suspects


def _mistyped(
    views: list[Floats], values: Floats, data: Dataset, seed: int
) -> tuple[Indices, float] | None:
    """Return the rows of the worst lab value and what their spectra say, if it is a typo."""
    known = np.flatnonzero(np.isfinite(values))
    errors = _quick_errors(views, values, data.groups, known, known, seed)
    worst = known[np.abs(errors).argmax()]
    suspected = (data.repeats[known] == data.repeats[worst]) & (values[known] == values[worst])
    if np.ptp(values[known[~suspected]]) == 0:
        return None
    # A typo spoils every fold that learns from it, so judge it by models that never saw it.
    errors = _quick_errors(views, values, data.groups, known[~suspected], known, seed)
    n = n_groups(data.groups[known])
    bound = max(np.clip(np.sqrt(_HARMFUL_SHARE * n), *_MISTYPED), _MISTYPED_TIMES_SAMPLES / n)
    if not far_off(errors, bound / FAR_OFF * _robust_spread(errors[~suspected]))[suspected].all():
        return None
    return known[suspected], float(values[worst] + errors[suspected].mean())


def _quick_errors(
    views: list[Floats], values: Floats, groups: Indices, learn: Indices, judge: Indices, seed: int
) -> Floats:
    """Return the ``judge`` rows' held-out errors, from the best PLS model on the ``learn`` rows."""
    splits = [
        (np.intersect1d(judge[train], learn), judge[test])
        for train, test in grouped_folds(groups[judge], _QUICK_FOLDS, seed)
    ]
    scored = [(train, np.intersect1d(test, learn)) for train, test in splits]
    lab = np.nan_to_num(values)[:, None]
    curves = np.array(
        [
            squared_errors(view, lab, scored, 1, _WHOLE_SPECTRUM, _QUICK_COMPONENTS)[0, 0]
            for view in views
        ]
    )
    best, components = np.unravel_index(curves.argmin(), curves.shape)
    errors = np.empty(len(values))
    for train, test in splits:
        vector, intercept, _ = fit_pls(views[best][train], values[train], int(components) + 1)
        errors[test] = views[best][test] @ vector + intercept - values[test]
    return errors[judge]


def _robust_spread(errors: Floats) -> float:
    # The 90% point follows heavy tails where the median would not.
    return float(np.nanquantile(np.abs(errors), 0.9) / _NORMAL_90)


def _disagreement(name: str, value: float, expected: float) -> str:
    return f"its lab value for {name} is {value:g}, but the spectrum says {figure(expected)}"


def doubtful_values(data: Dataset, held_out: Floats) -> list[Suspect]:
    """List the samples that the finished method predicts worst."""
    suspects = {}
    for name, values, predicted in zip(data.targets, data.lab.T, held_out.T, strict=False):
        errors = np.abs(predicted - values)
        for row in np.flatnonzero(errors > _DOUBTFUL * _robust_spread(errors)).tolist():
            reason = _disagreement(name, values[row], predicted[row])
            suspects[name, data.repeats[row]] = Suspect(data.samples[row], reason, False)
    return list(suspects.values())
