"""The report of an authenticity model."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from sklearn.base import clone

from nirmill_drivers.arrays import Floats, Indices, Mask
from nirmill_training.estimators.one_class import SVDD, Detector
from nirmill_training.estimators.recipes import Recipe
from nirmill_training.estimators.spanning import principal_axes
from nirmill_training.report.page import (
    BLUE,
    INK,
    ORANGE,
    image,
    panels,
    spectra_figure,
    thinned,
)
from nirmill_training.tasks.authenticity.methods import OneClassMethod, Part
from nirmill_training.tasks.authenticity.outcome import Outcome
from nirmill_training.tasks.authenticity.task import Comparison
from nirmill_training.tasks.task import Study
from nirmill_training.validation.folds import grouped_folds
from nirmill_training.validation.intervals import exceedance_limit

_WIDTH_FACTORS = (0.4, 1.0, 2.5)


def contents(study: Study[Comparison]) -> dict[str, Any]:
    data, (rule, test, methods) = study.data, study.details
    chosen, is_genuine = methods[0], rule.is_genuine(data.scans)
    scorer = chosen.model.predictors[0]
    recipe = Recipe.parse(scorer.settings["preprocess"][0], data.wavelengths_nm)
    genuine, groups = data.absorbance[is_genuine], data.groups[is_genuine]
    shown = test or data
    drawn = thinned(len(genuine), 300)
    spectra = recipe.apply(np.vstack([genuine[drawn], shown.absorbance]), slice(len(drawn)))
    own, others = np.split(spectra, [len(drawn)])
    return {
        "chosen": chosen,
        "trials": methods,
        "spectra": [spectra_figure(data.wavelengths_nm, genuine, recipe)],
        "scores": _scores_figure(chosen.tested or chosen.held_out, own),
        "boundaries": _boundary_figure(
            chosen.method,
            scorer.pipelines[0][-1],
            own,
            groups[drawn],
            others,
            rule.is_genuine(shown.scans),
        ),
    }


@image
def _scores_figure(outcome: Outcome, genuine_spectra: Floats) -> Figure:
    page, (scores, variance) = panels(2)
    _scatter(scores, np.arange(1.0, len(outcome.scores) + 1), outcome.scores, outcome.is_genuine)
    scores.axhline(1, color=INK, linewidth=1)
    scores.set(
        title="Scores of unseen scans (limit: 1)", xlabel="Scan", ylabel="Score", yscale="log"
    )
    scores.yaxis.set_major_formatter(FuncFormatter(lambda score, _: f"{score:g}"))
    scores.yaxis.set_minor_formatter(NullFormatter())
    if np.ptp(np.log10(scores.get_ylim())) < 3:
        scores.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    # Without a frame, its marks would look like scans.
    scores.legend(frameon=True)
    centred = genuine_spectra - genuine_spectra.mean(axis=0)
    shares = 100 * principal_axes(centred, 10)[1] / centred.var(axis=0, ddof=1).sum()
    numbers = np.arange(1, len(shares) + 1)
    variance.bar(numbers, shares, color=BLUE, label="Each")
    variance.plot(numbers, shares.cumsum(), "o-", color=INK, markersize=3, label="Together")
    variance.xaxis.set_major_locator(MaxNLocator(integer=True))
    variance.set(title="Explained variance", xlabel="Principal component", ylabel="%")
    variance.legend(loc="center right")
    return page


@image
def _boundary_figure(
    method: OneClassMethod,
    fitted: Detector,
    own: Floats,
    groups: Indices,
    shown: Floats,
    is_genuine: Mask,
) -> Figure:
    """Draw SVDD on the first two components at three widths, and the method's own boundary."""
    centre = own.mean(axis=0)
    axes = np.resize(principal_axes(own - centre, 2)[0].T, (2, len(centre))).T
    points, others = (own - centre) @ axes, (shown - centre) @ axes
    everything = np.vstack([points, others])
    # Far fakes must not shrink the genuine cloud to a dot.
    extent = 6 * np.abs(points).max(axis=0)
    low, high = np.maximum(everything.min(0), -extent), np.minimum(everything.max(0), extent)
    grid = np.meshgrid(*np.linspace(low - extent / 8, high + extent / 8, 70).T)
    width = SVDD(None).fit(points).width_
    page, plots = panels(len(_WIDTH_FACTORS))
    for plot, factor in zip(plots, _WIDTH_FACTORS, strict=True):
        outlines: list[tuple[Any, str]] = [(SVDD(None, factor * width), "solid")]
        if method.name in ("knndd", "gauss"):
            outlines.append((clone(fitted).set_params(n_components=None), "dashed"))
        for detector, style in outlines:
            scores = _plane_scores(method, detector, points, groups, np.dstack(grid).reshape(-1, 2))
            plot.contour(*grid, scores.reshape(grid[0].shape), [1], colors=INK, linestyles=style)
        _scatter(plot, others[:, 0], others[:, 1], is_genuine)
        plot.set(xlim=grid[0][0, [0, -1]], ylim=grid[1][[0, -1], 0], xticks=[], yticks=[])
        automatic = " (automatic)" if factor == 1 else ""
        plot.set(title=f"Width {factor * width:.2g}{automatic}", xlabel="PC 1", ylabel="PC 2")
    return page


def _plane_scores(
    method: OneClassMethod, detector: Detector, points: Floats, groups: Indices, grid: Floats
) -> Floats:
    part = Part(Recipe("raw", ()), detector)
    held_out = part.held_out(points, groups, grouped_folds(groups, 20, method.seed))[:, 0]
    limit = exceedance_limit(held_out, groups, method.false_reject_rate)
    return np.asarray(part.fit(points, groups).transform(grid) / limit)


def _scatter(plot: Axes, x: Floats, y: Floats, is_genuine: Mask) -> None:
    for rows, label, colour, marker in (
        (np.flatnonzero(~is_genuine), "Other", ORANGE, "x"),
        (np.flatnonzero(is_genuine), "Genuine", BLUE, "o"),
    ):
        if len(rows):
            rows = rows[thinned(len(rows))]
            plot.plot(x[rows], y[rows], marker, color=colour, markersize=3.5, label=label)
