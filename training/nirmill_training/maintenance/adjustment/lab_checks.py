"""What a model file keeps so that each adjustment can start afresh from all its lab samples."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nirmill_agent.model import Model
from nirmill_agent.model.card import OTHER_HARVESTS, spectrum_hash
from nirmill_agent.model.harvest import harvest_of
from nirmill_drivers.arrays import Floats, Indices
from nirmill_drivers.errors import InputError
from nirmill_training.data.dataset import Dataset
from nirmill_training.model_file.harvest_stage import CHECK_CONSTANTS, HarvestStage
from nirmill_training.model_file.revision import StoredModel
from nirmill_training.validation.folds import link
from nirmill_training.validation.metrics import group_means

MAX_SCANS = 5000
MAX_SAMPLES = 2000


class Label(NamedTuple):
    """``spectrum`` is the scan's hash."""

    spectrum: str
    sample: str
    harvest: str
    instrument: str


class Samples(NamedTuple):
    """One row for each physical sample, with its repeats averaged."""

    names: NDArray[np.str_]
    harvests: NDArray[np.str_]
    instruments: NDArray[np.str_]
    features: Floats
    lab: Floats


@dataclass(frozen=True)
class LabChecks:
    """One row for each scan, sorted by hash, so that the order of their arrival has no effect.

    Attributes
    ----------
    features : the graph's output of that name
    lab : (scans, fitted targets)
    """

    labels: list[Label]
    features: Floats
    lab: Floats

    @classmethod
    def from_file(cls, stored: StoredModel) -> LabChecks | None:
        if "lab_checks" not in stored.card:
            return None
        features, lab = (stored.constants[name].astype(np.float64) for name in CHECK_CONSTANTS)
        return cls([Label(*label) for label in stored.card["lab_checks"]["scans"]], features, lab)

    @classmethod
    def of(cls, model: Model, data: Dataset, earlier: LabChecks | None) -> LabChecks:
        """Add ``data`` to the ``earlier`` ones. A scan that comes again gets its newer values."""
        rows: dict[str, tuple[Label, Floats, Floats]] = {}
        if earlier is not None:
            kept = zip(earlier.labels, earlier.features, earlier.lab, strict=True)
            rows = {row[0].spectrum: row for row in kept}
        # Rounded as the file will hold them, so that a later adjustment sees the same numbers.
        features = model.run(data.absorbance, ["features"])[0].astype(np.float32)
        ids = sorted(zip(data.samples, data.repeats.tolist(), strict=True), reverse=True)
        first_id = {repeat: sample for sample, repeat in ids}
        instruments = data.scans.columns.get("instrument", [""] * len(data))
        for row, stated in enumerate(data.harvests):
            key, values, harvest = spectrum_hash(data.absorbance[row]), data.lab[row], stated
            if key in rows:
                values = np.where(np.isnan(values), rows[key][2], values)
                harvest = stated or rows[key][0].harvest
            label = Label(
                key, first_id[int(data.repeats[row])], harvest_of(harvest), instruments[row]
            )
            rows[key] = label, features[row], values
        labels, all_features, lab = zip(*(rows[key] for key in sorted(rows)), strict=True)
        checks = cls(list(labels), np.array(all_features, dtype=np.float64), np.array(lab))
        if len(labels) > MAX_SCANS or checks.sample_of.max() >= MAX_SAMPLES:
            raise InputError(
                f"{data.scans.origin}: that makes {len(labels):,} scans of "
                f"{checks.sample_of.max() + 1:,} samples, and adjustments hold up to "
                f"{MAX_SCANS:,} of {MAX_SAMPLES:,}; train a new model on so many"
            )
        return checks

    @cached_property
    def sample_of(self) -> Indices:
        # An id with other values is another sample, such as a truck number that comes back.
        values = (row.tobytes() for row in np.nan_to_num(self.lab, nan=np.inf))
        return link(zip((label[1:] for label in self.labels), values, strict=True))

    def samples(self) -> Samples:
        first = np.unique(self.sample_of, return_index=True)[1]
        _, names, harvests, instruments = np.array(self.labels)[first].T
        features = group_means(self.features, self.sample_of)
        return Samples(names, harvests, instruments, features, self.lab[first])

    def constants(self) -> dict[str, NDArray[Any]]:
        return dict(zip(CHECK_CONSTANTS, (self.features.astype(np.float32), self.lab), strict=True))


@dataclass(frozen=True)
class Unadjusted:
    """A model as it was before its lab checks.

    Attributes
    ----------
    harvests, ranges : for each target, those that it was checked on, and its calibrated range
    is_new_instrument : whether the lab checks are from one that the model did not know
    frees_slope : whether any adjustment asked for a slope correction
    """

    stage: HarvestStage
    harvests: list[list[str]]
    ranges: list[list[float]]
    instruments: list[str]
    is_new_instrument: bool = False
    frees_slope: bool = False

    @classmethod
    def as_it_is(cls, stored: StoredModel) -> Unadjusted:
        """Take the model with all its corrections as the starting point."""
        targets = stored.card["targets"].values()
        return cls(
            HarvestStage.from_file(stored.constants, stored.card["harvest_slots"]),
            [target["harvests"] for target in targets],
            [target["range"] for target in targets],
            stored.card["instrument"],
        )

    @classmethod
    def of(cls, stored: StoredModel) -> Unadjusted:
        now = cls.as_it_is(stored)
        if "lab_checks" not in stored.card:
            return now
        # Adjustments only append slots.
        record = dict(stored.card["lab_checks"]["unadjusted"])
        slots = now.stage.slots[: record.pop("n_slots")]
        return cls(HarvestStage(slots, record.pop("slot_of")), **record)

    def record(self) -> dict[str, Any]:
        """Return what `of` needs on the card."""
        plain = {name: value for name, value in vars(self).items() if name != "stage"}
        return {"n_slots": len(self.stage.slots), "slot_of": dict(self.stage.slot_of), **plain}

    def knows(self, harvest: str) -> bool:
        return harvest != OTHER_HARVESTS and any(harvest in each for each in self.harvests)
