"""Makes instruments known, or known anew: from samples shared with others, or from lab values."""

from collections.abc import Iterator, Sequence
from statistics import mode

import numpy as np

from nirmill_agent.model.card import InstrumentCard
from nirmill_agent.model.checks import SAMPLES_TO_CHECK
from nirmill_drivers.arrays import Floats, Mask
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.lab_screening import far_off
from nirmill_training.data.targets import reported, targets_of
from nirmill_training.maintenance.adjustment.conditioning import bias_variance
from nirmill_training.maintenance.adjustment.instruments import (
    InstrumentLearner,
    Lesson,
    Transferred,
)
from nirmill_training.maintenance.shared_scans import SharedScans, levelled, sound_scans
from nirmill_training.model_file.fleet import Fleet
from nirmill_training.validation.folds import n_groups
from nirmill_training.wording import listing

SAMPLES_TO_SHARE = 5
# This share of the samples must remain once those that do not fit are left out.
_LEAST_KEPT = 0.8


def by_shared_scans(shared: SharedScans, is_reference: Mask) -> Iterator[Transferred]:
    """Make each instrument of the other scans read as those of the references do."""
    fleet, data = shared.fleet, shared.data
    reading = shared.read()
    found = reading.answers, reading.standardised, reading.distances
    wanted, spectra, distances = (shared.by_sample(it, is_reference)[data.repeats] for it in found)
    serials = np.array(data.serials)
    references = [fleet.card(it) for it in serials[is_reference]]
    anchor = mode(it["anchor"] for it in references)
    anchored = next(it for it in references if it["anchor"] == anchor)
    for name in dict.fromkeys(serials[~is_reference].tolist()):
        rows = ~is_reference & (serials == name) & np.isfinite(wanted[:, 0])
        least = int(_LEAST_KEPT * SAMPLES_TO_SHARE)
        require_shared(data, name, n_groups(data.repeats[rows]), least)
        harvests = shared.harvests[: rows.sum()]
        lesson = Lesson(data.take(rows), wanted[rows], harvests, spectra[rows], distances[rows])
        card = fleet.card(name)
        card["anchor"], card["anchor_errors"] = anchor, anchored["anchor_errors"]
        yield from InstrumentLearner(fleet, name, lesson).learn(card)


def require_shared(data: Dataset, name: str, n: int, least: int = SAMPLES_TO_SHARE) -> None:
    if n < least:
        raise InputError(
            "too_few_shared",
            "{origin}: {name} has {n} usable samples under the same ids as a known instrument; "
            "it needs {samples_to_share}",
            origin=data.scans.origin,
            name=name or "the new instrument",
            n=n,
            samples_to_share=SAMPLES_TO_SHARE,
        )


def by_lab_values(fleet: Fleet, data: Dataset) -> Iterator[Transferred]:
    """All of the error counts as the instrument's, though part may be the harvest's.

    That part is unknown until lab values of one period come from other instruments too.
    """
    card, serials = fleet.stored.card, np.array(data.serials)
    for name in dict.fromkeys(data.serials):
        own = data.take(serials == name)
        _require_values(own, own.lab, SAMPLES_TO_CHECK)
        own = sound_scans(fleet, own)
        harvests = own.covered_by(fleet.stored.model)
        lab = _without_typos(fleet, own, harvests)
        _require_values(own, lab, int(_LEAST_KEPT * SAMPLES_TO_CHECK))
        # Instruments that are added in one harvest all take on the same unknown bias.
        check = fleet.stored.model.kind.checks.get(mode(harvests))
        anchor = f"harvest {mode(it.name for it in own.whens)}"
        entry = _in_doubt(fleet, name, anchor, is_new=not (check and check["is_from_training"]))
        lesson = Lesson(own, reported(targets_of(card), lab), harvests)
        yield from InstrumentLearner(fleet, name, lesson).learn(entry)


def adopt_strangers(fleet: Fleet, names: Sequence[str]) -> None:
    """Tie a model that names no instrument to these. Nothing says that several of them agree."""
    if not fleet.names:
        fleet.adopt(names)
        for name in names if len(names) > 1 else ():
            fleet.cards[name] = _in_doubt(fleet, name, f"instrument {name}", is_new=True)


def _in_doubt(fleet: Fleet, name: str, anchor: str, is_new: bool) -> InstrumentCard:
    """Return its card, with a level that is in doubt by as much as a harvest's."""
    card, entry = fleet.stored.card, fleet.card(name)
    entry["anchor"] = anchor
    entry["anchor_errors"] = [
        it["rmsecv"] * bias_variance(it, is_new) ** 0.5 for it in card["targets"].values()
    ]
    return entry


def _require_values(data: Dataset, lab: Floats, least: int) -> None:
    if min(n_groups(data.repeats[np.isfinite(values)]) for values in lab.T) < least:
        raise InputError(
            "instrument_needs_values",
            "a new instrument needs {samples_to_check} lab values for each of the model's "
            "targets ({targets}); or transfer the model, with samples scanned on both",
            samples_to_check=SAMPLES_TO_CHECK,
            targets=listing(data.targets),
        )


def _without_typos(fleet: Fleet, data: Dataset, harvests: list[str]) -> Floats:
    readings, lab = levelled(fleet, data.absorbance, harvests).answers, data.lab.copy()
    for name, nir, values in zip(data.targets, readings.T, lab.T, strict=False):
        errors = nir - values
        is_off = far_off(
            errors - np.nanmedian(errors), fleet.stored.card["targets"][name]["rmsecv"]
        )
        if is_off.any():
            ids = listing(data.take(is_off).samples)
            note(f"Left out '{name}' of {ids}, as it does not fit the others (wrong id or value?).")
        values[is_off] = np.nan
    return lab
