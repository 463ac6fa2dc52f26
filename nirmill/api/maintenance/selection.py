"""``nirmill.select``"""

from typing import Annotated, Any

from msgspec import Meta

from nirmill.api.calls import Seed, public
from nirmill.api.inputs import Data
from nirmill.api.maintenance.scans import scans_for
from nirmill.api.models import ModelSource, as_model
from nirmill.api.outcome import Outcome
from nirmill_drivers.audience import note
from nirmill_drivers.formats import Hints
from nirmill_training.data.dataset import Dataset
from nirmill_training.maintenance.evidence import independent
from nirmill_training.maintenance.selection import Pick, pick_samples


class Selection(Outcome):
    """The samples to send to the lab, the most valuable first."""

    @property
    def samples(self) -> list[str]:
        return [str(row[0]) for row in self.rows]

    def __len__(self) -> int:
        return len(self.rows)


@public(Hints)
def select(
    model: ModelSource,
    data: Data,
    *,
    count: Annotated[int, Meta(ge=0)] = 20,
    random: Annotated[int, Meta(ge=0)] = 10,
    product: str | None = None,
    seed: Seed = 0,
    **options: Any,
) -> Selection:
    """Choose the samples most worth the price of a lab analysis.

    Parameters
    ----------
    model
        A `Model` or its file.
    data, **options
        The scans, as for `read`.
    count, random
        How many samples to choose to extend the calibration, and how many at random to monitor it.
    product
        Use only this product's scans.
    seed
        Of the random draw.

    Returns
    -------
    Selection
        ``samples`` has the ids, and ``table`` each one's purpose and distances.

    Examples
    --------
    >>> nirmill.select("protein.onnx", "scans.csv", count=10, random=10).samples
    """
    model = as_model(model)
    scans = scans_for(model, data, product, options)
    everything = Dataset.build(scans, model.wavelengths_nm, group="sample")
    candidates = independent(everything, model.runtime)
    if count + random > candidates.n_samples:
        random = candidates.n_samples * random // (count + random)
        note(f"There are only {candidates.n_samples} samples to choose from.")
    return Selection(Pick._fields, pick_samples(model.runtime, candidates, count, random, seed))
