"""Decides which product a scan is judged as, and whether that may give a pass. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from nirmill_agent.model import Model, Prediction
from nirmill_agent.model.harvest import harvest_of
from nirmill_agent.station.acquisition.sample import Scans
from nirmill_agent.station.analysis.catalog import Catalog
from nirmill_agent.station.analysis.predict import predict


class Recognition(NamedTuple):
    """``answers`` join those of the product's own models in the result."""

    product: str | None
    doubt: str | None = None
    answers: Sequence[tuple[Model, Prediction]] = ()


def identify(scans: Scans, selected: str | None, catalog: Catalog) -> Recognition:
    """Recognise the product if none is ``selected``, and else hold the scan against that one."""
    if catalog.identify is None:
        return Recognition(selected)
    answers = predict(scans, [catalog.identify.model], harvest_of())
    [(model, prediction)] = answers
    identity, products = prediction.identity, {name.casefold(): name for name in catalog.slots}
    classes = {name.casefold() for name in model.card["identity"]["classes"]}
    if selected and selected.casefold() not in classes:
        return Recognition(selected)
    if identity is None or identity.name is None:
        return Recognition(selected, None, answers)
    seen = products.get(identity.name.casefold())
    looks = f"it looks like {' or '.join(identity.candidates or [identity.name])}"
    if prediction.status != "ok":
        # The prediction's own reasons say why.
        return Recognition(selected or seen, None, answers)
    doubt: str | None
    if len(identity.candidates) != 1:
        doubt = f"the product is unclear: {looks}; mix and scan again"
    elif selected and seen != selected:
        doubt = f"{selected} is selected, but {looks}; select the right product and scan again"
    else:
        doubt = None if seen else f"{looks}, which is not a product of this station"
    return Recognition(selected or seen, doubt, answers)
