"""``nirmill.select``"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nirmill.api.calls import Outcome, public
from nirmill.api.inputs import Data
from nirmill.api.lab import scans_for
from nirmill.api.models import ModelSource, as_model
from nirmill_agent.model import operations
from nirmill_drivers.audience import note
from nirmill_drivers.keywords import given_for
from nirmill_drivers.spectra import Spectra
from nirmill_drivers.text import counted
from nirmill_training.data.dataset import Dataset
from nirmill_training.maintenance.evidence import independent
from nirmill_training.maintenance.selection import Pick, pick_samples, pick_to_share


class Selection(Outcome):
    """The samples to send to the lab, the most valuable first. ``scans`` has the first of each."""

    def __init__(self, picks: Mapping[int, Pick], scans: Spectra) -> None:
        super().__init__(Pick._fields, picks.values())
        self.scans = scans.take(np.fromiter(picks, np.intp))
        self.samples = list(self.scans.samples)

    def __len__(self) -> int:
        return len(self.rows)


@public(*operations.SELECT)
def select(model: ModelSource, data: Data, **options: Any) -> Selection:
    """Choose the samples most worth a lab analysis, or a scan on several instruments.

    Parameters
    ----------
    model
        A `Model` or its file.
    data
        The scans, as for `read`.

    Returns
    -------
    Selection
        ``samples`` has the ids, and ``table`` each one's purpose and distances.

    Examples
    --------
    >>> nirmill.select("protein.onnx", "scans.csv", count=10, random=10).samples
    """
    model = as_model(model)
    asked = operations.Selection(**given_for(operations.Selection, options))
    everything = Dataset.build(
        scans_for(model, data, options), model.wavelengths_nm, group="sample"
    )
    if asked.shared:
        usable = everything.without_unusable()[0]
        return Selection(pick_to_share(model.runtime, usable, asked.shared), usable.scans)
    candidates, random = independent(everything, model.runtime), asked.random
    if asked.count + random > candidates.n_samples:
        random = candidates.n_samples * random // (asked.count + random)
        note(f"Only {counted(candidates.n_samples, 'sample')} to choose from.")
    picks = pick_samples(model.runtime, candidates, asked.count, random, asked.seed)
    return Selection(picks, candidates.scans)
