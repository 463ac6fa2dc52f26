"""What models and products must pass before a station runs them."""

from collections.abc import Mapping

from nirmill_agent.model import Model, ModelError
from nirmill_agent.results.rules import Definition
from nirmill_drivers.driver import Identity
from nirmill_drivers.errors import InputError


def require_fit(model: Model, identity: Identity | None) -> None:
    """Refuse a model that this instrument (None: one that is absent) can never feed."""
    if model.card["simulated"] and not (identity and identity.simulated):
        raise ModelError(
            "simulated_model",
            "{model}: was trained on simulated data, so it cannot judge real scans; "
            "train a model on real samples",
            model=model.name,
        )
    if identity is not None and identity.wavelengths_nm is not None:
        model.require_cover(identity.wavelengths_nm)


def require_modbus_values(
    wanted: list[str], products: Mapping[str, Definition], models: Mapping[str, Model]
) -> None:
    """Refuse a register that no product fills. One that collects may yet get a model for it."""
    if any(product.collects for product in products.values()):
        return
    known: set[str] = set()
    for product in products.values():
        known.update(product.derived, product.entries)
        known.update(*(models[digest].targets for digest in product.digests.values()))
    if unknown := set(wanted) - known:
        raise InputError(
            "no_modbus_value",
            "modbus.values: no product gives {name}; there are: {known}",
            name=min(unknown),
            known=", ".join(sorted(known)) or "none",
        )
