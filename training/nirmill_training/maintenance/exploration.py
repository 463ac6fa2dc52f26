"""What scans show by themselves, and where they lie beside a model's calibration."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import betaincinv, chdtri

from nirmill_agent.model import Model
from nirmill_agent.model.card import slot_of
from nirmill_drivers.arrays import Floats, Indices
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Table
from nirmill_drivers.formats.tables.columns import numbers
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.analytes import words_of
from nirmill_training.data.dataset import Dataset
from nirmill_training.estimators.recipes import Recipe
from nirmill_training.estimators.spanning import principal_axes, with_fixed_signs
from nirmill_training.model_file.fleet import Fleet
from nirmill_training.model_file.revision import StoredModel
from nirmill_training.validation.metrics import group_means
from nirmill_training.validation.shapes import shapes

#: Each has a number or a text for each scan.
Columns: TypeAlias = dict[str, Floats | Sequence[str]]

#: The share of ordinary scans within each of the two limits.
COVERAGE = 0.99
# A column whose header ends in one of these words names things, even if it does so in digits.
_NAMING = {
    *("year", "harvest", "season", "date", "time", "instrument", "serial", "site", "station"),
    *("sample", "lot", "ticket", "batch", "seq", "id", "no", "scan", "repeat", "label", "class"),
}
# A variance this far below the spectra's mean square is rounding.
_ROUNDING = 1e-20


class Components(NamedTuple):
    """A PCA of centred, unscaled spectra. Each loading's largest entry is positive.

    Attributes
    ----------
    scores, loadings : (scans, components) and (channels, components)
    explained : each component's share of all variance
    t2, q : each scan's Hotelling's T² (``ddof=1``), and its sum of squared residuals
    """

    scores: Floats
    loadings: Floats
    explained: Floats
    t2: Floats
    q: Floats
    t2_limit: float
    q_limit: float


class Placement(NamedTuple):
    """Scans as a model's guards see them. What an older file does not hold is None.

    Attributes
    ----------
    answers : each scan's status, reasons and predicted values
    scores, neighbours : the whitened leading scores of the scans, and of the calibration's
    excess : (scans, guards), each distance over the limit that applies to the scan
    mean : the calibration's mean absorbance
    deviations, spread : each SNV spectrum less the calibration's mean one, and the calibration's
        standard deviation about that
    """

    model: Model
    answers: Columns
    scores: Floats
    neighbours: Floats | None
    excess: Floats
    mean: Floats
    deviations: Floats
    spread: Floats | None


@dataclass(frozen=True)
class Survey:
    """``treated`` has the spectra after the recipe; ``scatter`` is as `repeat_scatter` gives it."""

    data: Dataset
    left_out: list[str]
    recipe: Recipe
    treated: Floats
    components: Components | None
    scatter: Floats
    lab: dict[str, Floats]
    placement: Placement | None

    @property
    def columns(self) -> Columns:
        """All that is known of each scan: what was worked out, and then what its table says."""
        found: Columns = {"sample": self.data.samples}
        if pca := self.components:
            found |= {**numbered("PC", pca.scores), "t2": pca.t2, "q": pca.q}
        if np.isfinite(self.scatter).any():
            found["repeat_rms"] = self.scatter
        if placed := self.placement:
            names = (f"{name}_over_limit" for name in placed.model.card["guards"])
            found |= placed.answers | dict(zip(names, placed.excess.T, strict=True))
            found |= numbered("model_PC", placed.scores)
        given: Columns = {name: it for name, it in self.data.scans.columns.items() if any(it)}
        given |= self.lab
        return found | {f"{it} (given)" if it in found else it: given[it] for it in given}


def numbered(prefix: str, scores: Floats) -> dict[str, Floats]:
    return {f"{prefix}{number}": column for number, column in enumerate(scores.T, 1)}


def measured_columns(table: Spectra | Table) -> dict[str, Floats]:
    """Return the columns that hold quantities, with NaN where they are blank."""
    found = {}
    for name, cells in table.columns.items():
        with suppress(InputError):
            if _NAMING.isdisjoint(words_of(name)[-1:]):
                found[name] = numbers(cells, name, table.origin)
    return {name: values for name, values in found.items() if np.isfinite(values).any()}


def principal_components(spectra: Floats, most: int) -> Components | None:
    """Return None for fewer than three scans, or for scans that are all the same.

    T² has the beta limit for scans that are in the fit themselves. The residuals' limit is that
    of a scaled chi-square with their own mean and variance.
    """
    n, centred = len(spectra), spectra - spectra.mean(axis=0)
    total, rounding = centred.var(axis=0).sum(), _ROUNDING * np.mean(spectra**2)
    if n < 3 or total <= rounding:
        return None
    # With one more, every scan would have the same T² and no residual.
    axes, variances = principal_axes(centred, min(most, n - 2))
    k = len(variances)
    axes = with_fixed_signs(axes)
    scores = centred @ axes
    q = np.sum((centred - scores @ axes.T) ** 2, axis=1)
    mean, variance = q.mean() + rounding, q.var(ddof=1) + rounding**2
    return Components(
        scores,
        axes,
        explained=scores.var(axis=0) / total,
        t2=np.sum(scores**2 / variances, axis=1),
        q=q,
        t2_limit=float((n - 1) ** 2 / n * betaincinv(k / 2, (n - k - 1) / 2, COVERAGE)),
        q_limit=float(variance / (2 * mean) * chdtri(2 * mean**2 / variance, 1 - COVERAGE)),
    )


def repeat_scatter(spectra: Floats, repeats: Indices) -> Floats:
    """Return each scan's RMS difference from its sample's mean (``ddof=1``); NaN if it is alone."""
    _, sample, sizes = np.unique(repeats, return_inverse=True, return_counts=True)
    squares = np.mean((spectra - group_means(spectra, repeats)[sample]) ** 2, axis=1)
    freedom = np.where(sizes > 1, sizes - 1, np.nan)
    return np.asarray(np.sqrt(squares * (sizes / freedom)[sample]))


@np.errstate(invalid="ignore")
def place(stored: StoredModel, data: Dataset) -> Placement:
    """A scan that is unusable on the model's own axis gets NaN, and the status ``invalid``."""
    model, constants, fleet = stored.model, stored.constants, Fleet(stored)
    data = data.on_axis(model.wavelengths_nm)
    harvests, serials = data.covered_by(model), data.serials
    scores, distances = model.run(data.absorbance, ("scores", "distances"), harvests, serials)
    if slots := model.card.get("harvest_slots"):
        # A harvest without a check gets more room than the card's limits say.
        judging = constants["harvest.judging"][[slot_of(slots, it) for it in harvests]]
        distances = np.einsum("ij,ijk->ik", distances, judging)
    judged = model.judge(data.absorbance, data.whens, serials)
    answers: Columns = {
        "status": [it.status for it in judged],
        "reasons": ["; ".join(it.reasons) for it in judged],
        **{
            f"{name}_nir": np.array([it.values[name].value for it in judged], dtype=float)
            for name in model.targets
        },
    }
    mean, variation = fleet.calibration
    standardised = fleet.standardised(data.absorbance, list(map(fleet.row, serials)))
    to_snv = np.sqrt(len(mean) - 1)
    spread = np.linalg.norm(constants["guard.loadings"] / constants["guard.weights"], axis=0)
    return Placement(
        model,
        answers,
        scores,
        constants.get("guard.neighbours"),
        distances / list(model.card["guards"].values()),
        mean,
        to_snv * (shapes(standardised) - shapes(mean[None])),
        # After an earlier release's transfer, the guard is that of the former instrument.
        to_snv * spread if variation.any() else None,
    )
