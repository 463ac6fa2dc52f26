"""Checks that lab values share their unit and moisture basis with a model, and with each other.

Drift adds to every value. A change of unit or basis multiplies it, by one of a few known factors.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nirmill_agent.model import Model
from nirmill_drivers.arrays import Floats, Mask
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem
from nirmill_training.data.analytes import Analyte, is_mass_fraction, words_of
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.lab.headers import parse_header
from nirmill_training.data.lab.source import LabSource
from nirmill_training.estimators.spanning import principal_axes
from nirmill_training.validation.metrics import group_means
from nirmill_training.validation.shapes import shapes

_MOST_ROWS, _MOST_COMPONENTS = 1000, 20
# Above this share, scans as a whole count as unusual or as unchecked.
_MOSTLY = 0.65
_FEWEST_SAMPLES = 3
_UNIT_FACTORS = {
    10: "% and g/kg",
    100: "a fraction and %",
    1000: "g and mg",
    10_000: "% and mg/kg",
}
_CP_PER_RVU = 12
# Nitrogen is multiplied by 5.7 for wheat and by 6.25 for other grain.
_PROTEIN_PER_NITROGEN = 6.0
_KG_HL_PER_LB_BU = 1.287
# Room for a real bias on top of a factor, as a ratio.
_ROOM_AROUND_UNITS, _ROOM_AROUND_TEST_WEIGHT = 1.25, 1.05
# From as is to dry basis, at the 9 to 17% moisture of stored grain and flour.
_TO_DRY_BASIS = (100 / 91, 100 / 83)
# Natural logarithms of how much likelier one must be than the other. It takes more to dismiss a
# factor, since a needless question costs less than a model that is corrected to the wrong basis.
_CLEARLY_A_FACTOR, _CLEARLY_AN_OFFSET = 2.0, 4.0


class _Suspicion(NamedTuple):
    """A known factor that would explain a bias.

    Attributes
    ----------
    ratio : the lab's values over what was expected of them
    is_plain : whether the values rule out an offset of that size, as from a new harvest
    """

    ratio: float
    cause: str
    is_unit: bool
    is_plain: bool


def unsettled_biases(model: Model, data: Dataset, source: LabSource) -> dict[str, str]:
    """Return, for each target whose bias looks like another unit or basis, what to do about it.

    A bias is taken as real, and only noted, where an unchecked interval allows it, or where a new
    instrument or harvest explains it as well as the factor does.
    """
    if source.same_basis:
        return {}
    absorbance = data.on_axis(model.wavelengths_nm).absorbance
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
        if (suspicion := _suspect_conversion(analyte, nir, lab)) is None:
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
            suspicion = _suspect_conversion(analyte, expected[rows], values[rows])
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


def _suspect_conversion(analyte: Analyte, expected: Floats, values: Floats) -> _Suspicion | None:
    """Compare lab ``values`` with what a model ``expected``, one of each per sample."""
    known = np.isfinite(expected) & np.isfinite(values)
    expected, values = expected[known], values[known]
    # Near zero a ratio means nothing.
    if len(values) < _FEWEST_SAMPLES or min(np.quantile([expected, values], 0.1, axis=1)) <= 0:
        return None
    ratio = float(np.median(values / np.maximum(expected, 1e-300)))
    size = max(ratio, 1 / ratio)
    for factor, room, cause in _unit_changes(analyte):
        if factor / room <= size <= factor * room:
            return _Suspicion(ratio, cause, is_unit=True, is_plain=True)
    has_basis = analyte.moisture_basis is not None and not analyte.is_viscosity
    is_share = has_basis or is_mass_fraction(parse_header(analyte.name).bare_name, analyte.unit)
    errors = values - expected
    after_offset, after_factor = (np.std(it) + 1e-300 for it in (errors, values - ratio * expected))
    is_biased = abs(np.median(errors)) > 3 * after_offset / np.sqrt(len(errors) - 1)
    for_factor = float(len(errors) * np.log(after_offset / after_factor))
    is_possible = is_share and is_biased and _TO_DRY_BASIS[0] <= size <= _TO_DRY_BASIS[1]
    if not is_possible or for_factor <= -_CLEARLY_AN_OFFSET:
        return None
    cause = f"dry basis and {100 - 100 / size:.0f}% moisture"
    return _Suspicion(ratio, cause, is_unit=False, is_plain=for_factor > _CLEARLY_A_FACTOR)


def _unit_changes(analyte: Analyte) -> Iterator[tuple[float, float, str]]:
    words = set(words_of(analyte.name))
    if analyte.is_viscosity:
        yield _CP_PER_RVU, _ROOM_AROUND_UNITS, "RVU and cP"
    if "protein" in words:
        yield _PROTEIN_PER_NITROGEN, _ROOM_AROUND_UNITS, "nitrogen and protein"
    if analyte.unit in ("kg/hl", "lb/bu") or words >= {"test", "weight"}:
        yield _KG_HL_PER_LB_BU, _ROOM_AROUND_TEST_WEIGHT, "lb/bu and kg/hl"
    for factor, cause in _UNIT_FACTORS.items():
        yield factor, _ROOM_AROUND_UNITS, cause
