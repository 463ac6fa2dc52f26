"""``nirmill.transfer``"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nirmill.api.calls import public
from nirmill.api.inputs import Data, Sheet, read_parts
from nirmill.api.lab import with_lab
from nirmill.api.maintenance.scans import require_named, scans_for
from nirmill.api.models import Model, ModelSource, as_model
from nirmill_agent.codes import fold
from nirmill_agent.model.operations import TRANSFER
from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError, RangeError
from nirmill_drivers.formats import join
from nirmill_drivers.spectra import Spectra, require_cover
from nirmill_training.data.dataset import Dataset, product_scans
from nirmill_training.data.targets import labelled, targets_of
from nirmill_training.maintenance.adjustment import founding
from nirmill_training.maintenance.adjustment.instruments import Transferred
from nirmill_training.maintenance.adjustment.update import with_instruments
from nirmill_training.maintenance.shared_scans import SharedScans, sound_scans
from nirmill_training.model_file.fleet import Fleet
from nirmill_training.model_file.revision import StoredModel
from nirmill_training.wording import listing

# Were more left out, those that fit by chance would look like a good transfer.
_MOST_MIXED_UP = 0.2


@public(*TRANSFER)
def transfer(
    model: ModelSource,
    to: Data,
    *,
    from_: "Data | None" = None,
    lab: "Sheet | None" = None,
    **options: Any,
) -> Model:
    """Return a copy of a model that serves a new or repaired instrument too.

    The readings of its other instruments stay as they are.

    Parameters
    ----------
    model
        A `Model` or its file. It stays as it is.
    to
        Scans of five varied samples or more on the new instrument, as for `read`.
    from_
        The same samples on an instrument that the model knows, under the same ids. If its files
        need options, `read` them first.
    lab
        The lab values of ten samples or more, as for `train`, in place of ``from_``.

    Returns
    -------
    Model
        Its ``table`` has the instrument's bias, and its error from now on, in the targets' units.

    Examples
    --------
    >>> both = nirmill.transfer("protein.onnx", to="new-unit.csv", from_="old-unit.csv")
    >>> both.save("protein-2.onnx")
    """
    model = as_model(model)
    if from_ is not None and lab is not None:
        raise InputError(
            "from_or_lab",
            "give either {from_option} or {lab_option}: lab values stand in for the old instrument",
            from_option=option("from_"),
            lab_option=option("lab"),
        )
    if from_ is None and not model.runtime.kind.uses_lab_values:
        raise InputError(
            "transfer_needs_from",
            "an {kind} model needs {from_option}: the same samples on the old instrument",
            kind=model.card["kind"],
            from_option=option("from_"),
        )
    axis, parts = model.wavelengths_nm, read_parts(to, options)
    _require_range(max(parts, key=len), axis)
    scans = product_scans(
        join(parts, axis), options.get("product"), model.runtime.kind.spans_products
    )
    scans, source = with_lab(scans, lab, options)
    fleet = Fleet(StoredModel(model.content, model.runtime))
    if from_ is None:
        new = _newcomers(model, labelled(scans, axis, targets_of(model.card), source), ())
        fleet.adopt(fleet.names or [""])
        rows = list(founding.by_lab_values(fleet, new := new.with_lab_values()))
    else:
        old = scans_for(model, from_, {it: options.get(it) for it in ("id_column", "product")})
        require_named(model, old)
        known = _known(model, Dataset.build(old, axis, group="sample"))
        new = _newcomers(model, Dataset.build(scans, axis, group="sample"), known.serials)
        fleet.adopt(fleet.names or dict.fromkeys(known.serials))
        rows = _by_shared_scans(fleet, new := sound_scans(fleet, new), sound_scans(fleet, known))
    if "" in new.serials:
        note(
            "The new instrument has no name, so the model takes every scan without one for its. "
            f"To serve several, name it with {option('instrument')}."
        )
    return Model(with_instruments(fleet, new, "transfer"), summary=(Transferred._fields, rows))


def _require_range(scans: Spectra, need: Floats) -> None:
    try:
        require_cover(have := scans.wavelengths_nm, need)
    except RangeError:
        low, high = np.ceil(max(have[0], need[0])), np.floor(min(have[-1], need[-1]))
        remedy = (
            option("range", f"{low:.0f}-{high:.0f}") if low < high else "a range that both share"
        )
        raise RangeError(
            "new_range_too_narrow",
            "{origin}: the new instrument covers {have_from_nm:.6g}-{have_to_nm:.6g} nm, and the "
            "model needs {need_from_nm:.6g}-{need_to_nm:.6g} nm; "
            "retrain with {remedy}, then transfer",
            origin=scans.origin,
            have_from_nm=have[0],
            have_to_nm=have[-1],
            need_from_nm=need[0],
            need_to_nm=need[-1],
            remedy=remedy,
        ) from None


def _known(model: Model, old: Dataset) -> Dataset:
    is_known = np.array([not model.runtime.foreign_instrument(it) for it in old.serials])
    if not is_known.any():
        raise InputError(
            "from_other_instrument",
            "{from_option} must be scans from the model's own instrument, {instrument}, not from "
            "{foreign}",
            from_option=option("from_"),
            instrument=listing(model.card["instrument"]),
            foreign=listing(old.serials),
        )
    return old.take(is_known)


def _newcomers(model: Model, new: Dataset, references: Sequence[str]) -> Dataset:
    """Where a file has other instruments too, the known ones in it stay as they are."""
    is_other = ~np.isin(new.serials, [*model.card["instrument"], *references])
    return new.take(is_other) if is_other.any() else new


def _by_shared_scans(fleet: Fleet, new: Dataset, old: Dataset) -> list[Transferred]:
    ids = set(map(fold, old.samples))
    if lone := [it for it in new.samples if fold(it) not in ids]:
        note(f"{len(set(lone))} samples were scanned on the new instrument only: {listing(lone)}")
    rows: list[Transferred] = []
    old = old.take(np.isin(list(map(fold, old.samples)), list(map(fold, new.samples))))
    for name in dict.fromkeys(new.serials):
        own = new.take(np.equal(new.serials, name) & ~np.isin(new.samples, lone))
        founding.require_shared(own, name, len(set(map(fold, own.samples))))
        both = join([it.scans for it in (own, old)], new.wavelengths_nm)
        shared = SharedScans.of(fleet, Dataset.build(both, new.wavelengths_nm, group="sample"))
        is_old = np.arange(len(both)) >= len(own)
        sides = (
            "" if row < len(own) else f"old {it}" for row, it in enumerate(shared.data.serials)
        )
        if len(odd := list(shared.mixed_up(sides))) > max(
            2, _MOST_MIXED_UP * shared.data.n_samples
        ):
            raise InputError(
                "shared_samples_misfit",
                "{names} do not fit the others; check that the ids pair the same samples",
                names=listing(odd),
            )
        if odd:
            note(f"Left out, as they do not fit the others (wrong id?): {listing(odd)}")
        is_kept = ~shared.has(odd)
        rows += founding.by_shared_scans(shared.take(is_kept), is_old[is_kept])
    return rows
