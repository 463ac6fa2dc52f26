"""Recognises the product where none is selected, and objects where the wrong one is."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from nirmill_agent.model import Identity, Model
from nirmill_agent.model.kinds.identity import IdentityKind, class_key
from nirmill_agent.station.acquisition.sample import Scans
from nirmill_agent.station.analysis.recognition.rivals import Rivals
from nirmill_drivers.errors import InputError, RangeError
from nirmill_drivers.problems import Problem

# A load in the wrong bin costs far more than a second scan.
_LEAST_PROBABILITY = 0.9


class Recognition(NamedTuple):
    """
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
    """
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
