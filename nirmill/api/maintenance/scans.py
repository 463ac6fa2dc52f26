"""New scans for an existing model."""

from collections.abc import Mapping
from typing import Any

from nirmill.api.inputs import Data
from nirmill.api.models import Model
from nirmill_drivers.formats import join
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.dataset import product_scans


def scans_for(model: Model, data: Data, options: Mapping[str, Any]) -> Spectra:
    """Read one product's scans, without a station's invalid and check-cell ones."""
    scans = join(model.read_parts(data, options))
    return product_scans(scans, options.get("product"), model.runtime.kind.spans_products)
