"""New scans for an existing model."""

from collections.abc import Mapping
from typing import Any

from nirmill.api.inputs import Data
from nirmill.api.models import Model
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import join
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.dataset import product_scans


def scans_for(model: Model, data: Data, options: Mapping[str, Any]) -> Spectra:
    """Read one product's scans, without a station's invalid and check-cell ones."""
    scans = join(model.read_parts(data, options), model.wavelengths_nm)
    return product_scans(scans, options.get("product"), model.runtime.kind.spans_products)


def require_named(model: Model, scans: Spectra) -> None:
    """Refuse scans without an instrument's name, where the model's readings depend on it."""
    is_unnamed = "" in scans.columns.get("instrument", [""])
    if is_unnamed and (why := model.runtime.foreign_instrument(None)):
        raise InputError(
            "name_the_instrument",
            "{origin}: {why} in a column 'instrument'",
            origin=scans.origin,
            why=why,
        )
