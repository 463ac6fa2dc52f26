"""The report of a regression model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nirmill_drivers.arrays import Floats
from nirmill_training.report.bands import band_shares
from nirmill_training.report.page import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    image,
    panels,
    spectra_figure,
    thinned,
)
from nirmill_training.tasks.regression.assessment import USES, Assessment, TargetAssessment, use_for
from nirmill_training.tasks.regression.calibration import Calibration
from nirmill_training.tasks.regression.methods import Choice
from nirmill_training.tasks.regression.methods.pls import INNER_FOLDS, FullPLS, recipe_rmsecv
from nirmill_training.tasks.task import Study
from nirmill_training.validation.folds import grouped_folds, n_groups
from nirmill_training.validation.guards import DISTANCES


def contents(study: Study[Assessment]) -> dict[str, Any]:
    assessment = study.details
    calibration = assessment.calibration
    data = calibration.data
    sections = [
        _section(assessment, column, each) for column, each in enumerate(assessment.targets)
    ]
    recipes = dict.fromkeys(choice.recipe for choice in calibration.trials[0].fitted)
    return {
        "sections": sections,
        "methods": [trial.method for trial in calibration.trials],
        "n_folds": calibration.n_folds,
        "n_groups": n_groups(data.groups),
        "guards": dict(zip(DISTANCES, calibration.model.stage.limits, strict=True)),
        "spectra": [spectra_figure(data.wavelengths_nm, data.absorbance, each) for each in recipes],
        "uses": USES,
        "use_for": use_for,
    }


def _section(assessment: Assessment, column: int, target: TargetAssessment) -> dict[str, Any]:
    calibration = assessment.calibration
    held_out = calibration.lab[:, column], calibration.held_out()[:, column]
    test = assessment.test_lab[:, column], assessment.test_values[:, column]
    section = {"it": target, "fit": _fit_figure(target, held_out, test), "search": None}
    if target.choice is not None:
        section |= _bands(calibration, column, target.choice)
    return section


def _bands(calibration: Calibration, column: int, choice: Choice) -> dict[str, Any]:
    data, method = calibration.data, calibration.trials[0].method
    known = np.isfinite(data.lab[:, column])
    absorbance, lab = data.absorbance[known], data.lab[known, column, None]
    # Methods without components borrow the curve and the recipe of the PLS tried beside them.
    plain = next(trial for trial in calibration.trials if trial.method.name == FullPLS.name)
    pls = plain.fitted[column] if choice.error_by_components is None else choice
    axis = pls.recipe.kept(data.wavelengths_nm)
    n_intervals = min(method.n_intervals, len(axis) // 2)
    splits = grouped_folds(data.groups[known], INNER_FOLDS, method.seed)
    each, whole = (
        recipe_rmsecv(pls.recipe, absorbance, lab, splits, n, 1, most).min(axis=(1, 2))
        for n, most in ((n_intervals, 10), (1, 20))
    )
    shares = band_shares(choice.estimator, absorbance[thinned(len(absorbance))], n_intervals)
    parts = np.array_split(data.wavelengths_nm, n_intervals)
    leading = [parts[band][[0, -1]].tolist() for band in sorted(np.argsort(shares)[-3:])]
    bands = choice.settings.get("bands_nm", leading)
    mean = absorbance.mean(axis=0)
    return {
        "bands": bands,
        "search": _search_figure(pls, data.wavelengths_nm, mean, shares, bands),
        "intervals": _interval_figure(axis, each, whole[0], bands, data.wavelengths_nm, mean),
    }


@image
def _fit_figure(
    target: TargetAssessment, held_out: tuple[Floats, Floats], test: tuple[Floats, Floats]
) -> Figure:
    page, (scatter, residuals) = panels(2, 3.6)
    for (lab, values), label, colour, marker in (
        (held_out, "Held out", BLUE, "o"),
        (test, "Test", ORANGE, "^"),
    ):
        if np.isfinite(lab).any():
            rows = thinned(len(lab))
            style: Any = {"color": colour, "alpha": 0.7, "markersize": 4, "markeredgewidth": 0}
            scatter.plot(lab[rows], values[rows], marker, label=label, **style)
            residuals.plot(lab[rows], (values - lab)[rows], marker, **style)
    scatter.plot(target.lab_range, target.lab_range, color=INK, linewidth=0.8)
    scatter.legend(loc="upper left")
    residuals.axhline(0, color=INK, linewidth=0.8)
    residuals.axhspan(-target.half_width, target.half_width, color=GREY, alpha=0.2, linewidth=0)
    label = f"Lab {target.target.name}" + (f" ({target.target.unit})" if target.target.unit else "")
    scatter.set(title="Predicted against lab", xlabel=label, ylabel="NIR")
    residuals.set(title="Residuals, and a typical 95% interval", xlabel=label, ylabel="NIR − lab")
    return page


@image
def _search_figure(
    pls: Choice, axis: Floats, mean: Floats, shares: Floats, bands: Sequence[Sequence[float]]
) -> Figure:
    page, (curve, reliance) = panels(2)
    errors = np.asarray(pls.error_by_components)
    curve.plot(np.arange(1, len(errors) + 1), errors, "o-", color=BLUE, markersize=3)
    curve.plot(errors.argmin() + 1, errors.min(), "o", color=ORANGE, markersize=8)
    curve.xaxis.set_major_locator(MaxNLocator(integer=True))
    curve.set(title="PLS error by component count", xlabel="Components", ylabel="RMSECV")
    curve.set_ylim(bottom=0)
    _bars(reliance, axis, 100 * shares, bands, axis, mean)
    reliance.set(title="Which bands matter to this model", ylabel="Share of effect (%)")
    return page


@image
def _interval_figure(
    axis: Floats,
    errors: Floats,
    whole: float,
    bands: Sequence[Sequence[float]],
    wavelengths_nm: Floats,
    mean: Floats,
) -> Figure:
    page, (plot,) = panels(1, 3.4)
    plot.set_position((0.08, 0.15, 0.9, 0.62))
    _bars(plot, axis, errors, bands, wavelengths_nm, mean)
    plot.axhline(whole, color=INK, linestyle="--", linewidth=1)
    plot.set_ylabel("RMSECV")
    plot.set_title("iPLS: each interval alone, over the mean spectrum (dashed: all together)")
    wavenumbers = plot.secondary_xaxis("top", functions=(_reciprocal, _reciprocal))
    wavenumbers.set_xlabel("cm⁻¹")
    return page


def _reciprocal(axis: Any) -> Any:
    return 1e7 / np.maximum(axis, 1.0)


def _bars(
    plot: Axes,
    axis: Floats,
    heights: Floats,
    bands: Sequence[Sequence[float]],
    wavelengths_nm: Floats,
    mean: Floats,
) -> None:
    parts = np.array_split(axis, len(heights))
    edges = np.array([*(part[0] for part in parts), axis[-1]])
    chosen = [any(low <= part.mean() <= high for low, high in bands) for part in parts]
    colours = [ORANGE if is_chosen else "#b9d3ea" for is_chosen in chosen]
    plot.bar(edges[:-1], heights, np.diff(edges), align="edge", color=colours, edgecolor="white")
    shape = (mean - mean.min()) / np.ptp(mean)
    plot.plot(wavelengths_nm, shape * heights.max(), color=INK, linewidth=1)
    plot.set(xlabel="nm", xlim=wavelengths_nm[[0, -1]])
