"""Recognises the product where none is selected, and objects where the wrong one is. No I/O."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nirmill_agent.model import Identity, Model
from nirmill_agent.model.kinds import IdentityKind, class_key
from nirmill_agent.station.acquisition.sample import Scans
from nirmill_drivers.arrays import Floats
from nirmill_drivers.errors import InputError, RangeError
from nirmill_drivers.problems import Problem
from nirmill_drivers.spectra import resample

# A load in the wrong bin costs far more than a second scan.
_LEAST_PROBABILITY = 0.9
# In natural logarithms of the ratio of two residuals. Calibrations of wheat and of barley were 6
# to 9 apart; two made from halves of one grain's samples, 1 to 5.
_LEAST_GAP = 5.0
# With this share of the smaller one's samples in common, two calibrations are of one grain.
_SHARED_SAMPLES = 0.2


class Recognition(NamedTuple):
    """What was made of one sample's product.

    Attributes
    ----------
    product : whose models and rules apply; None if none is selected and none fits
    objection : why there can be no pass
    identifiers : the identity model, if its answer belongs in the result
    """

    product: str | None
    objection: str | None = None
    identifiers: Sequence[Model] = ()


class Recogniser:
    """Asks the identity model first, and then the products' calibrations.

    Parameters
    ----------
    grains : what each product is made of; ``identifier``'s classes are these
    """

    def __init__(
        self,
        products: Mapping[str, Sequence[Model]],
        grains: Mapping[str, str],
        identifier: Model | None = None,
    ) -> None:
        self._identifier = identifier
        self._grains = {product: class_key(grain) for product, grain in grains.items()}
        classes = identifier.kind.classes if identifier else []
        #: The products that the identity model knows.
        self.known = [product for name in classes for product in self._products_of(name)]
        self.rivals = Rivals(products, self._grains)

    def recognise(self, scans: Scans, selected: str | None) -> Recognition:
        found = self._identify(scans)
        if selected is None:
            product, objection = self._choose(found)
        else:
            product, objection = selected, self._dispute(found, selected)
        if product is not None and objection is None and not scans.faults:
            # Between two products that it knows, the identity model has decided.
            decided = self.known if product in self.known else []
            if rival := self.rivals.lookalike(product, scans, decided):
                objection = _looks_like(rival, product)
        has_a_say = product is None or product in self.known
        identifiers = [self._identifier] if self._identifier and has_a_say else []
        return Recognition(product, objection, identifiers)

    def _identify(self, scans: Scans) -> Identity | None:
        """Return the class, unless the scan is unusable or unlike every class."""
        if self._identifier is not None and not scans.faults:
            # The result will give the reason, since the model runs again with the others.
            with suppress(RangeError):
                scan = scans.mean[None], scans.wavelengths_nm
                [prediction] = self._identifier.predict(*scan, serials=[scans.serial])
                return prediction.identity if prediction.status == "ok" else None
        return None

    def _products_of(self, name: str | None) -> list[str]:
        return [product for product, it in self._grains.items() if it == class_key(name or "")]

    def _choose(self, found: Identity | None) -> tuple[str | None, str | None]:
        if found is None:
            return None, Problem(
                "not_recognised", "the product was not recognised; scan again, or select it"
            )
        products = self._products_of(found.name)
        # Of several products of one grain, the one named after it is the default.
        products = [it for it in products if class_key(it) == self._grains[it]] or products
        if len(products) == 1:
            return products[0], _unclear(found)
        remedy = (
            Problem("select_product", "select {products}", products=" or ".join(products))
            if products
            else Problem("not_a_product", "that is no product here")
        )
        return None, _unclear(found) or Problem(
            "looks_like", "the scan looks like {name}; {remedy}", name=found.name, remedy=remedy
        )

    def _dispute(self, found: Identity | None, selected: str) -> str | None:
        if found is None:
            return None
        if unclear := _unclear(found):
            return unclear if selected in self.known else None
        if selected in self._products_of(found.name):
            return None
        hint = Problem("set_grain", ", or set its grain in the station's file")
        other = _looks_like(str(found.name), selected)
        return other if selected in self.known else Problem.joined("", [other, hint])


def _unclear(found: Identity) -> str | None:
    if len(found.candidates) == 1 and (found.probability or 0) >= _LEAST_PROBABILITY:
        return None
    likeliest = f"{found.name} ({found.probability or 0:.0%})"
    others = " or ".join(found.candidates[1:]) or "something else"
    return Problem(
        "identity_unclear",
        "the scan is unclear: it looks like {likeliest}, but may be {others}; scan again",
        likeliest=likeliest,
        others=others,
    )


def _looks_like(other: str, selected: str) -> str:
    return Problem(
        "other_product",
        "the scan looks like {other}, not {selected}; check the selected product",
        other=other,
        selected=selected,
    )


def require_identifier(model: Model, grains: Mapping[str, str]) -> None:
    """Refuse a model that could recognise none of the products."""
    if not isinstance(model.kind, IdentityKind):
        raise InputError(
            "not_an_identity_model",
            "identify: {model} is no identity model; see train-identity",
            model=model.name,
        )
    if not {*map(class_key, model.kind.classes)} & {*map(class_key, grains.values())}:
        raise InputError(
            "classes_name_no_product",
            "identify: the classes of {model} ({classes}) name none of the products ({grains}); "
            "rename those, or set each one's grain",
            model=model.name,
            classes=", ".join(model.kind.classes),
            grains=", ".join(grains),
        )


class Rivals:
    """Tells products apart by their calibrations alone, where no identity model does.

    A broad calibration, such as barley's, accepts wheat too. But wheat fits wheat's calibration
    much better than barley does. So each scan's residuals under two calibrations are compared with
    those of the calibration scans that each model file stores for its self-test.
    """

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
