"""``nirmill.explore``"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas

from nirmill.api.calls import Reported, public
from nirmill.api.inputs import Data, Sheet, read_parts
from nirmill.api.lab import with_lab
from nirmill.api.models import Model, ModelSource, as_model
from nirmill_agent.model import operations
from nirmill_drivers.audience import note
from nirmill_drivers.formats import Table, join
from nirmill_drivers.keywords import given_for
from nirmill_drivers.text import counted
from nirmill_training.data.axis import training_axis
from nirmill_training.data.columns import find_column, no_column
from nirmill_training.data.dataset import Dataset, product_scans
from nirmill_training.data.samples.numbering import named_samples
from nirmill_training.data.targets import make_targets
from nirmill_training.estimators.recipes import Recipe
from nirmill_training.maintenance import exploration
from nirmill_training.maintenance.exploration import Survey, measured_columns, numbered
from nirmill_training.model_file.revision import StoredModel
from nirmill_training.report.exploration import exploration_page
from nirmill_training.wording import listing


class Exploration(Reported):
    """Scans, seen without a calibration or beside one.

    Attributes
    ----------
    scores : a row for each usable scan: ``sample``, ``PC1`` and so on, ``t2``, the residual ``q``,
        ``repeat_rms``, what the model says, and the scans' own columns
    loadings : a row for each wavelength that the recipe keeps, and a column for each component
    explained_variance : each component's share of the variance
    t2, residuals : those two columns of ``scores``, as arrays
    limits : what 99% of ordinary scans stay within, for ``t2`` and ``q``
    """

    # Without allow-same-origin, the page's script cannot reach the notebook.
    _SANDBOX = "allow-scripts"

    def __init__(self, survey: Survey, colour: str | None) -> None:
        pca = survey.components
        self.scores = pandas.DataFrame(survey.columns)
        axis = pandas.Index(survey.recipe.kept(survey.data.wavelengths_nm), name="wavelength_nm")
        self.loadings = pandas.DataFrame(numbered("PC", pca.loadings) if pca else {}, axis)
        self.explained_variance = shares = pca.explained if pca else np.empty(0)
        blank = np.full(len(survey.data), np.nan)
        self.t2 = pca.t2 if pca else blank
        self.residuals = pca.q if pca else blank
        self.limits = {"t2": pca.t2_limit, "q": pca.q_limit} if pca else {}
        rows = zip(self.loadings.columns, shares.tolist(), shares.cumsum().tolist(), strict=True)
        super().__init__(
            ["component", "explained", "cumulative"],
            rows,
            partial(exploration_page, survey, colour),
        )


@public(*operations.EXPLORE)
def explore(
    data: Data, *, model: "ModelSource | None" = None, lab: "Sheet | None" = None, **options: Any
) -> Exploration:
    """Look at scans: their spectra, principal components, lab values and repeats.

    Parameters
    ----------
    data
        The scans, as for `read`.
    model
        A `Model` or its file, over whose calibration the scans are drawn.
    lab
        The lab's file or pandas table, joined to the scans by sample id.

    Returns
    -------
    Exploration
        It shows its page in a notebook, and ``save`` writes it. ``scores`` has a row for each scan.

    Examples
    --------
    >>> seen = nirmill.explore("scans.csv", preprocess="snv,d1:15", colour="variety")
    >>> seen.scores[seen.scores.q > seen.limits["q"]]
    >>> nirmill.explore("new.csv", model="protein.onnx").save("new.html")
    """
    asked = operations.Exploration(**given_for(operations.Exploration, options))
    opened = None if model is None else as_model(model)
    every = _dataset(data, opened, lab, options)
    recipe = Recipe.parse(",".join(asked.preprocess or ["snv"]), every.wavelengths_nm)
    # A scan may be flat only in the range that the recipe keeps.
    is_sound = every.on_axis(recipe.kept(every.wavelengths_nm)).usable[:, None]
    every = replace(every, absorbance=np.where(is_sound, every.absorbance, np.nan))
    usable, unusable = every.without_unusable()
    if left_out := [it.sample for it in unusable]:
        names = listing(left_out, 50)
        note(f"Left out {counted(len(left_out), 'flat or incomplete scan')}: {names}")
    treated = recipe.apply(usable.absorbance)
    if not (components := exploration.principal_components(treated, asked.components)):
        note("Principal components need at least three scans, which must not all be the same.")
    survey = Survey(
        usable,
        left_out,
        recipe,
        treated,
        components,
        exploration.repeat_scatter(treated, usable.repeats),
        measured_columns(usable.scans) | dict(zip(usable.targets, usable.lab.T, strict=True)),
        exploration.place(StoredModel(opened.content, opened.runtime), usable) if opened else None,
    )
    if asked.colour is None:
        return Exploration(survey, "status" if opened else next(iter(survey.lab), None))
    known = Table([], dict.fromkeys(survey.columns, ()), usable.scans.origin)
    if (colour := find_column(known, asked.colour)) is None:
        raise no_column(known, asked.colour)
    return Exploration(survey, colour)


def _dataset(
    data: Data, model: Model | None, lab: "Sheet | None", options: Mapping[str, Any]
) -> Dataset:
    span = options.get("range")
    if model:
        scans = join(model.read_parts(data, options), model.wavelengths_nm)
        span = span or (model.wavelengths_nm[0] - 0.5, model.wavelengths_nm[-1] + 0.5)
    else:
        scans = join(read_parts(data, options))
    scans, source = with_lab(scans, lab, options)
    scans = product_scans(scans, options.get("product"), several=True)
    axis, named = training_axis(scans, span), named_samples(scans)
    if not (names := options.get("targets")) and source.table:
        names = tuple(measured_columns(source.table))
        note(f"The lab's columns that hold only numbers are: {listing(names) or 'none'}.")
    if not names:
        return Dataset.build(scans, axis, named=named)
    targets = make_targets(operations.Targets(targets=names), source, scans)
    # As a group, a column of text is copied from the lab's table to the scans.
    found = source.values(scans, named, targets, options.get("colour"))
    return Dataset.build(found.scans, axis, [it.name for it in targets], found.values, named=named)
