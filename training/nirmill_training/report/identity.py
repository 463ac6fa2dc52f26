"""The report of an identity model."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.estimators.discriminants import discriminant_scores
from nirmill_training.estimators.recipes import Recipe
from nirmill_training.estimators.spanning import principal_axes
from nirmill_training.report.page import BLUE, INK, image, panels, spectra_figure, thinned
from nirmill_training.tasks.identity.outcome import Outcome
from nirmill_training.tasks.identity.task import FEW_SAMPLES, Comparison
from nirmill_training.tasks.task import Study

_MARKERS = "os^Dv<>P"
_COLOURS = matplotlib.color_sequences["tab10"]
_MOST_NAMED = 28
# Few axes and almost no ridge: the plot is to show what the classes differ in.
_AXES = 30
_RIDGE = 1e-9


def contents(study: Study[Comparison]) -> dict[str, Any]:
    data, details = study.data, study.details
    chosen = details.methods[0]
    identifier = chosen.model.predictors[0]
    leading = max(identifier.settings["members"], key=lambda member: member["share"])
    recipe = Recipe.parse(leading["preprocess"], data.wavelengths_nm)
    spectra = recipe.apply(data.absorbance)
    return {
        "chosen": chosen,
        "methods": details.methods,
        "schemes": details.schemes,
        "warnings": details.warnings,
        "few": FEW_SAMPLES,
        "members": identifier.settings["members"],
        "score_plot": _score_figure(spectra, details.classes, chosen.held_out.names),
        "reliability": _reliability_figure(chosen.held_out),
        "spectra": [spectra_figure(data.wavelengths_nm, data.absorbance, recipe)],
    }


@image
def _score_figure(spectra: Floats, classes: Indices, names: Sequence[str]) -> Figure:
    """Draw up to four discriminants in pairs. Two classes have only one."""
    centred = spectra - spectra.mean(axis=0)
    axes = principal_axes(centred, min(_AXES, len(centred) // 3))[0]
    points = discriminant_scores(centred @ axes, classes, _RIDGE)
    points = points[:, : min(4, len(names) - 1)]
    labels = [f"Discriminant {number}" for number in range(1, points.shape[1] + 1)]
    if points.shape[1] == 1:
        points, labels = np.column_stack([points, np.arange(1, len(points) + 1)]), [*labels, "Scan"]
    shown = thinned(len(points))
    page, plots = panels(points.shape[1] // 2, 4.2)
    for first, plot in zip(range(0, 4, 2), plots, strict=False):
        for number in range(len(names)):
            x, y = points[shown[classes[shown] == number], first : first + 2].T
            colour, marker = _COLOURS[number % 10], _MARKERS[number // 10 % len(_MARKERS)]
            plot.plot(x, y, marker, color=colour, markersize=4, alpha=0.8, markeredgewidth=0)
        plot.set(xlabel=labels[first], ylabel=labels[first + 1], xticks=[], yticks=[])
    plots[0].set_title("Training scans, by class")
    if len(names) <= _MOST_NAMED:
        width = 0.78 / len(plots)
        for number, plot in enumerate(plots):
            plot.set_position((0.04 + number * width, 0.08, width - 0.04, 0.84))
        short = [name[:20] for name in names]
        page.legend(plots[0].lines, short, loc="center right", fontsize=8, labelspacing=0.2)
    return page


@image
def _reliability_figure(outcome: Outcome) -> Figure:
    page, (plot, spread) = panels(2)
    edges = np.array([0, 0.4, 0.55, 0.7, 0.85, 0.95, 1])
    bins, is_right = np.digitize(outcome.confidence, edges[1:-1]), outcome.named == outcome.classes
    filled = [bins == number for number in np.unique(bins)]
    stated = [100 * outcome.confidence[rows].mean() for rows in filled]
    plot.plot([0, 100], [0, 100], color=INK, linewidth=0.8)
    sizes = [15 + 200 * rows.mean() for rows in filled]
    plot.scatter(stated, [100 * is_right[rows].mean() for rows in filled], sizes, BLUE)
    plot.set(title="Do the probabilities hold?", xlabel="Stated (%)", ylabel="Named rightly (%)")
    spread.hist(100 * outcome.confidence, np.arange(0, 101, 5).tolist(), color=BLUE)
    spread.set(title="How sure it is", xlabel="Probability (%)", ylabel="Held-out scans")
    return page
