"""Tells products apart by their calibrations alone, for stations with no identity model.

A broad calibration, such as barley's, accepts wheat too. But wheat fits wheat's calibration much
better than barley does. So each scan's residuals under two calibrations are compared with those
of the calibration scans that each model file stores for its self-test.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np

from nirmill_agent.model import Model
from nirmill_agent.station.acquisition.sample import Scans
from nirmill_drivers.arrays import Floats
from nirmill_drivers.errors import RangeError
from nirmill_drivers.spectra import resample

# In natural logarithms of the ratio of two residuals. Calibrations of wheat and of barley were 6
# to 9 apart; two made from halves of one grain's samples, 1 to 5.
_LEAST_GAP = 5.0
# With this share of the smaller one's samples in common, two calibrations are of one grain.
_SHARED_SAMPLES = 0.2


class Rivals:
    """Holds a scan against the calibrations of those other products that are clearly different."""

    def __init__(self, products: Mapping[str, Sequence[Model]], grains: Mapping[str, str]) -> None:
        self._calibrations = {
            product: own[0]
            for product, models in products.items()
            if (own := _calibrations(models))
        }
        #: For each product and rival, the log ratio of residuals above which the rival fits better.
        self._boundaries: dict[str, dict[str, float]] = {product: {} for product in products}
        for one, other in itertools.combinations(self._calibrations, 2):
            if grains[one] != grains[other] and not _are_related(products[one], products[other]):
                boundary = _boundary(self._calibrations[one], self._calibrations[other])
                if boundary is not None:
                    self._boundaries[one][other], self._boundaries[other][one] = boundary, -boundary

    def of(self, product: str) -> list[str]:
        return list(self._boundaries[product])

    def lookalike(self, product: str, scans: Scans, ignored: Collection[str] = ()) -> str | None:
        """Return the other product that a scan is more like than ``product``, if there is one."""
        rivals = [rival for rival in self.of(product) if rival not in ignored]
        if not rivals:
            return None
        margins, scan = {}, (scans.wavelengths_nm, scans.mean[None], [scans.serial])
        # Rivals have the product's own range, so its own model will report this error.
        with suppress(RangeError):
            own, is_own_ok = _fit(self._calibrations[product], *scan)
            for rival in rivals:
                other, is_other_ok = _fit(self._calibrations[rival], *scan)
                margin = float(own[0] - other[0]) - self._boundaries[product][rival]
                # A scan that both reject looks like neither.
                if margin > 0 and (is_own_ok or is_other_ok):
                    margins[rival] = margin
        return max(margins, key=margins.__getitem__, default=None)


def _calibrations(models: Sequence[Model]) -> list[Model]:
    return [model for model in models if model.kind.uses_lab_values]


def _fit(
    model: Model, wavelengths_nm: Floats, scans: Floats, serials: list[str | None] | None = None
) -> tuple[Floats, bool]:
    """Return the logarithm of each scan's residual, and whether no guard's limit is exceeded."""
    absorbance = resample(wavelengths_nm, scans, model.wavelengths_nm)
    [distances] = model.run(absorbance, ["distances"], serials=serials)
    limits = model.card["guards"]
    residuals = distances[:, list(limits).index("residual")]
    return np.log(residuals), bool((distances <= list(limits.values())).all())


def _boundary(one: Model, other: Model) -> float | None:
    """Return the ratio halfway between those of their own scans, unless the two are too alike."""
    if not all("residual" in model.card["guards"] for model in (one, other)):
        return None
    typical = []
    for model in (one, other):
        scans = model.wavelengths_nm, np.array(model.card["self_test"]["absorbance"])
        try:
            typical.append(float(np.median(_fit(one, *scans)[0] - _fit(other, *scans)[0])))
        except RangeError:
            return None
    return sum(typical) / 2 if typical[1] - typical[0] > _LEAST_GAP else None


def _are_related(ones: Sequence[Model], others: Sequence[Model]) -> bool:
    """Whether two products share a model, or calibrations made from the same samples."""
    shared = {it.id for it in ones if not it.kind.spans_products} & {it.id for it in others}
    pairs = itertools.product(_calibrations(ones), _calibrations(others))
    return bool(shared) or any(_share_samples(*pair) for pair in pairs)


def _share_samples(one: Model, other: Model) -> bool:
    ours, theirs = one.card["training"], other.card["training"]
    return any(
        len(set(some) & set(more)) > _SHARED_SAMPLES * min(len(some), len(more))
        for some, more in (
            (ours["spectrum_hashes"], theirs["spectrum_hashes"]),
            (ours["sample_hashes"], theirs["sample_hashes"]),
        )
    )
