"""``nirmill.ring_test``"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nirmill.api.calls import public
from nirmill.api.inputs import Data
from nirmill.api.maintenance.scans import scans_for
from nirmill.api.models import Model, ModelSource, as_model
from nirmill.api.outcome import Outcome
from nirmill_agent.model.operations import RING_TEST
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_training.data.dataset import Dataset
from nirmill_training.maintenance.adjustment.founding import by_shared_scans
from nirmill_training.maintenance.adjustment.instruments import Transferred
from nirmill_training.maintenance.adjustment.update import with_instruments
from nirmill_training.maintenance.ring_test import Ring, Standing, split_tests, with_trends
from nirmill_training.maintenance.shared_scans import SharedScans, sound_scans
from nirmill_training.model_file.fleet import Fleet
from nirmill_training.model_file.revision import StoredModel
from nirmill_training.wording import listing


class RingTest(Outcome):
    """How instruments agree.

    Attributes
    ----------
    advice : ``keep``, ``correct`` or ``add``, for each instrument of the latest test
    to_correct : those to correct or add, if any known instrument can serve as their reference
    mixed_up : the ids that it left out, each with the instruments on which it did not fit
    """

    def __init__(self, rings: Sequence[Ring]) -> None:
        super().__init__(Standing._fields, with_trends(rings))
        self._ring = ring = rings[-1]
        self.advice, self.mixed_up = ring.advice, ring.mixed_up
        self.to_correct = [
            it for it in self.advice if ring.references and it not in ring.references
        ]

    @public()
    def corrected(self) -> Model:
        """Return a copy of the model on which those instruments read as the others do.

        Examples
        --------
        >>> nirmill.ring_test("protein.onnx", "ring.csv").corrected().save("protein-2.onnx")
        """
        if not self.to_correct:
            raise InputError("ring_agrees", "the ring test found nothing to correct")
        data, fleet = self._ring.shared.data, Fleet(self._ring.shared.fleet.stored)
        fleet.adopt(fleet.names or self.advice)
        is_corrected = np.isin(data.serials, self.to_correct)
        rows = list(by_shared_scans(SharedScans(fleet, data), ~is_corrected))
        content = with_instruments(fleet, data.take(is_corrected), "ring test")
        return Model(content, summary=(Transferred._fields, rows))


@public(*RING_TEST)
def ring_test(model: ModelSource, data: Data, **options: Any) -> RingTest:
    """Compare instruments on the same few samples, without lab values.

    Parameters
    ----------
    model
        A `Model` or its file.
    data
        Five samples or more on each instrument, under the same ids, as for `read`. Earlier tests
        may be among them, with their dates or a column ``test``.

    Returns
    -------
    RingTest
        ``advice``, and a ``table`` of each instrument's bias against the rest.

    Examples
    --------
    >>> nirmill.ring_test("protein.onnx", "ring.csv").advice
    {'B1': 'keep', 'B2': 'keep', 'B3': 'correct'}
    """
    model = as_model(model)
    scans, suspects = scans_for(model, data, options), options.get("correct", ())
    if "" in scans.columns.get("instrument", [""]):
        raise InputError(
            "ring_needs_names",
            "{origin}: every scan must name its instrument; add a column 'instrument'",
            origin=scans.origin,
        )
    if absent := [it for it in suspects if it not in scans.columns["instrument"]]:
        raise InputError(
            "suspect_absent",
            "{option}: no scan is from that instrument",
            option=option("correct", absent[:1]),
        )
    fleet = Fleet(StoredModel(model.content, model.runtime))
    tests = split_tests(Dataset.build(scans, model.wavelengths_nm, group="sample"))

    def ring(name: str, suspects: Sequence[str] = ()) -> Ring:
        return Ring(name, SharedScans.of(fleet, sound_scans(fleet, tests[name])), suspects)

    *earlier, latest = tests
    rings = []
    for name in earlier:
        with suppress(InputError):
            rings.append(ring(name))
    if lost := set(earlier).difference(it.name for it in rings):
        note(f"These tests have too few shared samples to count: {listing(sorted(lost))}")
    found = RingTest([*rings, last := ring(latest, suspects)])
    _explain(found, last.references, suspects)
    return found


def _explain(found: RingTest, references: Sequence[str], suspects: Sequence[str]) -> None:
    new, off = (
        [it for it, to_do in found.advice.items() if to_do == a] for a in ("add", "correct")
    )
    if not references:
        note("Nothing can be corrected without a sound instrument that the model knows.")
    elif not found.to_correct:
        note("The instruments agree.")
    if references and new:
        note(f"New to the model, and to be added: {listing(new)}.")
    if references and off:
        note(f"To be brought to {listing(sorted(references))}: {listing(off)}.")
    if len(references) == 1 and set(off) - set(suspects):
        note(
            f"No other instrument confirms {references[0]}. If that is the one that has moved, "
            f"give {option('correct', list(references))}."
        )
