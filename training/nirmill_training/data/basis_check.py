"""Checks that lab values share their unit and moisture basis with a model, and with each other."""

from collections.abc import Mapping, Sequence

import numpy as np

from nirmill_agent.model import Model
from nirmill_drivers.arrays import Floats, Mask
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem
from nirmill_training.data.analytes import Analyte
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.lab.known_factors import suspect_conversion
from nirmill_training.data.lab.source import LabSource
from nirmill_training.estimators.decomposition import principal_axes
from nirmill_training.validation.metrics import group_means
from nirmill_training.validation.shapes import shapes

_MOST_ROWS, _MOST_COMPONENTS = 1000, 20
_MOSTLY = 0.65


def unsettled_biases(model: Model, data: Dataset, source: LabSource) -> dict[str, str]:
    """Ask of each target whose bias looks like another unit or basis.

    The one plain reading is a real bias where an unchecked interval allows it, or where a new
    instrument or harvest explains it as well as the factor does. That is only noted.
    """
    if source.same_basis:
        return {}
    absorbance = data.scans.absorbance(model.wavelengths_nm)
    predictions = model.predict(absorbance, None, data.whens, data.serials)
    # A harvest that the guards let pass may still look different enough to explain a bias.
    unusual = np.mean([it.status != "ok" or it.is_ordinary is False for it in predictions])
    is_elsewhere = unusual > _MOSTLY or any(map(model.foreign_instrument, data.instruments))
    found: dict[str, str] = {}
    for name, lab in zip(data.targets, data.lab.T, strict=True):
        card = model.card["targets"][name]
        analyte = Analyte(name, card["unit"], card["moisture_basis"])
        parts = [(*it.values[name][:3], it.values[name].new_harvest) for it in predictions]
        table = np.column_stack([np.array(parts, float), lab])
        nir, low, high, unchecked, lab = group_means(table, data.repeats).T
        if (suspicion := suspect_conversion(analyte, nir, lab)) is None:
            continue
        finding = (
            f"the lab's values of '{name}' are {suspicion.ratio:.3g} times the model's, "
            f"which is the factor between {suspicion.cause}"
        )
        is_new = unchecked.mean() > _MOSTLY and not suspicion.is_unit
        is_allowed = is_new and abs(np.nanmedian(nir - lab)) < np.nanmedian(high - low) / 2
        # A model that states no basis is seldom on dry basis, so low values point to it less.
        is_unlikely = suspicion.ratio < 1 and analyte.moisture_basis is None
        is_explained = is_elsewhere or (is_new and is_unlikely)
        if is_allowed or (is_explained and not suspicion.is_plain):
            note(f"Ask the lab for its moisture basis: {finding}.")
        else:
            remedy = _remedy(analyte, suspicion.is_unit, suspicion.ratio)
            found[name] = Problem.joined(". ", [finding, remedy])
    return found


def _remedy(analyte: Analyte, is_unit: bool, ratio: float) -> str:
    if is_unit and analyte.is_viscosity and ratio < 1:
        fix: str = Problem(
            "maybe_rvu", "If they are in RVU, give {rvu_option}", rvu_option=option("rvu", True)
        )
    elif is_unit:
        fix = f"Convert them to {analyte.unit or 'the unit of the calibration'}"
    elif analyte.moisture_basis is not None:
        fix = Problem(
            "check_basis",
            "Check the moisture basis that {lab_moisture_option} or the header gives",
            lab_moisture_option=option("lab_moisture"),
        )
    elif ratio > 1:
        fix = Problem(
            "maybe_dry_basis",
            "If they are on dry basis, give {dry_option} to convert them",
            dry_option=option("lab_moisture", 0),
        )
    else:
        fix = "If the model learnt from values on dry basis, convert these to dry basis"
    return Problem(
        "bias_may_be_real",
        "{fix}; if the lab confirms that the bias is real, give {same_basis_option}",
        fix=fix,
        same_basis_option=option("same_basis", True),
    )


def require_one_scale(
    data: Dataset, origins: Sequence[Mapping[str, Mask]], analytes: Sequence[Analyte]
) -> None:
    """Refuse values from several columns that the spectra show to differ by a known factor."""
    for analyte, columns, values in zip(analytes, origins, data.lab.T, strict=True):
        if len(columns) < 2:
            continue
        known = np.isfinite(values) & data.usable
        main = max(columns, key=lambda title: np.sum(known & columns[title]))
        if (others := known & ~columns[main]).sum() < 3:
            continue
        expected = _rough_predictions(data.absorbance, values, known & ~others, others)
        for title, rows in columns.items():
            suspicion = suspect_conversion(analyte, expected[rows], values[rows])
            if suspicion is None:
                continue
            finding = (
                f"for like spectra, {title} gives {suspicion.ratio:.3g} times the values of "
                f"{main}, which is the factor between {suspicion.cause}"
            )
            if not (suspicion.is_plain or analyte.moisture_basis is not None):
                note(f"Ask the lab for its moisture basis: {finding}.")
                continue
            examples = (
                ("cP", "RVU") if analyte.is_viscosity else ("% as is", "% dry basis", "12% mb")
            )
            raise InputError(
                "basis_differs",
                "{finding}. Options apply to both alike, so state each one's own in its header, "
                "as in {examples}; if the difference is real, give {same_basis_option}",
                finding=finding,
                examples=" or ".join(repr(f"{analyte.name} ({it})") for it in examples),
                same_basis_option=option("same_basis", True),
            )


def _rough_predictions(absorbance: Floats, values: Floats, learn: Mask, asked: Mask) -> Floats:
    """Predict the ``asked`` rows by principal component regression; NaN for the others."""
    rows = np.flatnonzero(learn)[:: learn.sum() // _MOST_ROWS + 1]
    slopes, new = (np.diff(shapes(absorbance[it]), axis=1) for it in (rows, asked))
    centre, mean = slopes.mean(axis=0), values[rows].mean()
    axes, _ = principal_axes(slopes - centre, int(np.clip(len(rows) // 3, 1, _MOST_COMPONENTS)))
    weights = np.linalg.lstsq((slopes - centre) @ axes, values[rows] - mean)[0]
    predicted = np.full(len(values), np.nan)
    predicted[asked] = mean + (new - centre) @ axes @ weights
    return predicted
