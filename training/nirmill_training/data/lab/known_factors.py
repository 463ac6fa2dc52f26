"""Tells a bias that looks like a change of unit or moisture basis from an instrument's drift.

Drift adds to every value. A change of unit or basis multiplies it, by one of a few known factors.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_training.data.analytes import Analyte, is_mass_fraction, words_of
from nirmill_training.data.lab.headers import parse_header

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


class Suspicion(NamedTuple):
    """
    Attributes
    ----------
    ratio : the lab's values over what was expected of them
    is_plain : whether the values rule out an offset of that size, as from a new harvest
    """

    ratio: float
    cause: str
    is_unit: bool
    is_plain: bool


def suspect_conversion(analyte: Analyte, expected: Floats, values: Floats) -> Suspicion | None:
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
            return Suspicion(ratio, cause, is_unit=True, is_plain=True)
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
    return Suspicion(ratio, cause, is_unit=False, is_plain=for_factor > _CLEARLY_A_FACTOR)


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
