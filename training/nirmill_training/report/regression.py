"""The report of a regression model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nirmill_agent.model.checks import SAMPLES_TO_CHECK
from nirmill_agent.model.rating import USES
from nirmill_drivers.arrays import Floats
from nirmill_training.data.dataset import Dataset
from nirmill_training.estimators.preprocessing import MSC
from nirmill_training.graph import identity_rows
from nirmill_training.report.page import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    image,
    small_plot,
    spectra_figure,
    thinned,
    with_legend,
)
from nirmill_training.tasks.regression.assessment import Assessment, TargetAssessment
from nirmill_training.tasks.regression.methods import INNER_FOLDS, Choice, search_intervals
from nirmill_training.tasks.regression.verdict import Verdict
from nirmill_training.tasks.task import Study
from nirmill_training.validation.folds import grouped_folds, n_groups
from nirmill_training.validation.guard_limits import DISTANCES

# Small enough that the model is linear within it.
_STEP_AU = 1e-6

_Bands = Sequence[Sequence[float]]
_Points = tuple[Floats, Floats]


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
        "n_folds": len(calibration.folds),
        "n_groups": n_groups(data.groups),
        "guards": dict(zip(DISTANCES, calibration.model.stage.limits, strict=True)),
        "spectra": [spectra_figure(data.wavelengths_nm, data.absorbance, each) for each in recipes],
        "uses": USES,
        "samples_to_check": SAMPLES_TO_CHECK,
    }


def _section(assessment: Assessment, column: int, target: TargetAssessment) -> dict[str, Any]:
    held_out = target.lab, target.values
    test = assessment.test_lab[:, column], assessment.test_values[:, column]
    lab_label = f"Lab {target.target.name}{_unit(target)}"
    plots = {
        "Predicted against lab values": _fit_figure(target, lab_label, held_out, test),
        "Errors against lab values": _error_figure(target, lab_label, held_out, test),
    }
    bands: _Bands = []
    if (choice := target.choice) is not None:
        known = target.calibration.data.take(np.isfinite(target.lab))
        n_channels = len(choice.recipe.kept(known.wavelengths_nm))
        n_intervals = min(target.calibration.method.n_intervals, n_channels // 2)
        if reliance := _reliance(known, choice, n_intervals):
            bands, plots["The bands that matter"] = reliance
        if choice.error_by_components is not None:
            plots["Error by component count"] = _components_figure(
                target, choice.error_by_components
            )
        if "bands_nm" in choice.settings:
            figure = _interval_figure(known, column, target, choice, n_intervals)
            plots["The error of each interval alone"] = figure
    return {"it": target, "verdict": Verdict(target), "plots": plots, "bands": bands}


def _unit(target: TargetAssessment) -> str:
    return f" ({target.target.unit})" if target.target.unit else ""


def _reliance(data: Dataset, choice: Choice, n_intervals: int) -> tuple[_Bands, str] | None:
    """Return the chosen or the leading bands, and the figure of every band's share."""
    axis, absorbance = data.wavelengths_nm, data.absorbance
    shares = _band_shares(choice.estimator, absorbance[thinned(len(absorbance))], n_intervals)
    # A model in steps, such as a forest, does not answer to a small change.
    if not shares.any():
        return None
    parts = np.array_split(axis, n_intervals)
    leading = [parts[band][[0, -1]].tolist() for band in sorted(np.argsort(shares)[-3:])]
    bands = choice.settings.get("bands_nm", leading)
    return bands, _reliance_figure(axis, 100 * shares, bands, absorbance.mean(axis=0))


def _scatter(plot: Axes, held_out: _Points, test: _Points) -> None:
    for (lab, heights), label, colour, marker in (
        (held_out, "Held-out scans", BLUE, "o"),
        (test, "Test scans", ORANGE, "^"),
    ):
        if np.isfinite(lab).any():
            rows = thinned(len(lab))
            style: Any = {"color": colour, "alpha": 0.7, "markersize": 4, "markeredgewidth": 0}
            plot.plot(lab[rows], heights[rows], marker, label=label, **style)


@image
def _fit_figure(target: TargetAssessment, label: str, held_out: _Points, test: _Points) -> Figure:
    page, plot = small_plot("NIR against the lab", label, f"NIR{_unit(target)}")
    _scatter(plot, held_out, test)
    plot.plot(target.lab_range, target.lab_range, color=INK, linewidth=0.8, label="NIR = lab")
    return with_legend(page)


@image
def _error_figure(target: TargetAssessment, label: str, held_out: _Points, test: _Points) -> Figure:
    page, plot = small_plot("Errors, and where 19 in 20 lie", label, f"NIR − lab{_unit(target)}")
    _scatter(plot, *((lab, values - lab) for lab, values in (held_out, test)))
    checked, new = target.half_width, target.new_harvest_half_width
    plot.axhspan(-checked, checked, color=GREY, alpha=0.25, linewidth=0, label="Checked harvest")
    plot.hlines(
        [-new, new], *target.lab_range, INK, "dashed", label="Without a check", linewidth=0.8
    )
    return with_legend(page)


@image
def _components_figure(target: TargetAssessment, errors: Floats) -> Figure:
    page, plot = small_plot("Error by component count", "PLS components", f"RMSECV{_unit(target)}")
    plot.plot(np.arange(1, len(errors) + 1), errors, "o-", color=BLUE, markersize=3, label="Tried")
    plot.plot(errors.argmin() + 1, errors.min(), "o", color=ORANGE, markersize=8, label="Least")
    plot.xaxis.set_major_locator(MaxNLocator(integer=True))
    plot.set_ylim(bottom=0)
    return with_legend(page)


@image
def _reliance_figure(axis: Floats, shares: Floats, bands: _Bands, mean: Floats) -> Figure:
    page, plot = small_plot("Which bands matter", "Wavelength (nm)", "Share of effect (%)")
    _bars(plot, axis, shares, bands, (axis, mean))
    return with_legend(page)


@image
def _interval_figure(
    data: Dataset, column: int, target: TargetAssessment, choice: Choice, n_intervals: int
) -> Figure:
    spectra, lab = choice.recipe.apply(data.absorbance), data.lab[:, [column]]
    splits = grouped_folds(data.groups, INNER_FOLDS, target.calibration.method.seed)
    each = search_intervals(spectra, lab, splits, n_intervals, 1, 10).rmsecv_.min(axis=(1, 2))
    whole = search_intervals(spectra, lab, splits).rmsecv_.min()
    page, plot = small_plot("Each interval alone", "Wavelength (nm)", f"RMSECV{_unit(target)}")
    mean = data.wavelengths_nm, data.absorbance.mean(axis=0)
    _bars(plot, choice.recipe.kept(data.wavelengths_nm), each, choice.settings["bands_nm"], mean)
    plot.axhline(whole, color=INK, linestyle="--", linewidth=1, label="All together")
    plot.set_position((0.16, 0.26, 0.81, 0.53))
    wavenumbers = plot.secondary_xaxis("top", functions=(_reciprocal, _reciprocal))
    wavenumbers.set_xticks(_reciprocal(np.linspace(*plot.get_xlim(), 9)[1::2]).round(-2))
    wavenumbers.set_xlabel("Wavenumber (cm⁻¹)")
    return with_legend(page)


def _reciprocal(axis: Any) -> Any:
    return 1e7 / np.maximum(axis, 1.0)


def _bars(plot: Axes, axis: Floats, heights: Floats, bands: _Bands, spectrum: _Points) -> None:
    parts = np.array_split(axis, len(heights))
    edges = np.array([*(part[0] for part in parts), axis[-1]])
    chosen = np.array([any(low <= part.mean() <= high for low, high in bands) for part in parts])
    for rows, colour, label in (
        (chosen, ORANGE, "Main bands"),
        (~chosen, "#b9d3ea", "Other bands"),
    ):
        style: Any = {"align": "edge", "color": colour, "edgecolor": "white", "label": label}
        plot.bar(edges[:-1][rows], heights[rows], np.diff(edges)[rows], **style)
    wavelengths_nm, mean = spectrum
    shape = (mean - mean.min()) / np.ptp(mean)
    plot.plot(
        wavelengths_nm, shape * heights.max(), INK, linewidth=1, label="Mean spectrum, scaled"
    )
    plot.set_xlim(*wavelengths_nm[[0, -1]])


def _band_shares(estimator: Any, absorbance: Floats, n_bands: int) -> Floats:
    """Return each band's share in moving the prediction, around the mean spectrum.

    Scatter and each band's own baseline are removed first: their effects are large in every
    band, but cancel between bands.
    """
    mean = absorbance.mean(axis=0)
    size = len(mean)
    nudged = [estimator.predict(mean + _STEP_AU * rows) for rows in identity_rows(size)]
    gradient = np.concatenate(nudged) - estimator.predict(mean[None])
    deviations = MSC().fit_transform(absorbance) - mean
    effects = np.array(
        [
            np.std(deviations[:, band] @ (gradient[band] - gradient[band].mean()))
            for band in np.array_split(np.arange(size), n_bands)
        ]
    )
    return np.asarray(effects / (effects.sum() + 1e-300))
