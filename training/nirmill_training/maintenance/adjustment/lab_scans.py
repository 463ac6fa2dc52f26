"""What a model file keeps so that each adjustment can start afresh from all its lab samples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nirmill_agent.model.card import Card, Check, spectrum_hash, text_hash
from nirmill_agent.model.checks import checks_of
from nirmill_agent.model.harvest import When, today
from nirmill_drivers.arrays import Floats
from nirmill_drivers.errors import InputError
from nirmill_training.data.dataset import Dataset
from nirmill_training.model_file.fleet import Fleet
from nirmill_training.model_file.harvest_stage import CHECK_CONSTANTS, HarvestStage
from nirmill_training.model_file.revision import StoredModel

MAX_SCANS = 5000
MAX_SAMPLES = 2000


class ScanFacts(NamedTuple):
    """What the card keeps of a scan with lab values. The order of the fields is the file's.

    Attributes
    ----------
    spectrum, key : the hashes of this scan, and of its sample's first
    harvest, scanned : as its table stated them, or nothing
    learnt, revision : the day on which the model first had it, and its number of revisions by then
    may_teach : false if it only made its instrument known, and so changes no harvest
    """

    spectrum: str
    sample: str
    harvest: str
    instrument: str
    key: str
    scanned: str
    learnt: str
    revision: int
    may_check: bool = True
    may_teach: bool = True

    @property
    def when(self) -> When:
        return When(self.harvest, date.fromisoformat(self.scanned) if self.scanned else None)

    @property
    def day(self) -> date:
        return date.fromisoformat(self.scanned or self.learnt)


_Row: TypeAlias = tuple[ScanFacts, Floats, Floats]


class LabScans(NamedTuple):
    """One row for each scan, in the order of arrival.

    Attributes
    ----------
    features : the graph's output of that name, with the instrument's correction of that time
    lab : (scans, fitted targets)
    """

    facts: list[ScanFacts]
    features: Floats
    lab: Floats

    @classmethod
    def of(cls, rows: Iterable[_Row]) -> LabScans:
        facts, features, lab = zip(*rows, strict=True)
        return cls(list(facts), np.array(features, dtype=np.float64), np.array(lab))

    def record(self, card: Card, base: Unadjusted) -> dict[str, NDArray[Any]]:
        """Put the scans' facts on the card, and return the constants."""
        card["lab_checks"] = {"unadjusted": base.record(), "scans": self.facts}
        return dict(zip(CHECK_CONSTANTS, (self.features.astype(np.float32), self.lab), strict=True))


def lab_scans_with(fleet: Fleet, data: Dataset, may_teach: bool) -> LabScans:
    """Return the file's lab scans, and ``data``. A scan that comes again gets its newer values."""
    rows = {row[0].spectrum: row for row in stored_rows(fleet.stored)}
    features, may_check = _features(fleet, data), data.may_check.tolist()
    first_of_sample: dict[int, str] = {}
    for row, spectrum in enumerate(map(spectrum_hash, data.absorbance)):
        values = data.lab[row]
        facts = ScanFacts(
            spectrum=spectrum,
            sample=data.samples[row],
            harvest=data.whens[row].harvest,
            instrument=data.serials[row],
            key=first_of_sample.setdefault(data.repeats[row], spectrum),
            scanned=str(data.whens[row].day or ""),
            learnt=str(today()),
            revision=len(fleet.stored.card["provenance"]),
            may_check=may_check[row],
            may_teach=may_teach,
        )
        if spectrum in rows:
            # Its instrument may have been repaired since, so it stays as it was read then.
            before, features[row], earlier = rows[spectrum]
            values = np.where(np.isnan(values), earlier, values)
            facts = facts._replace(
                harvest=facts.harvest or before.harvest,
                scanned=facts.scanned or before.scanned,
                learnt=before.learnt,
                revision=before.revision,
                may_teach=may_teach or before.may_teach,
            )
        rows[spectrum] = facts, features[row], values
    n_samples = len({facts.key for facts, *_ in rows.values()})
    if n_samples > MAX_SAMPLES or len(rows) > MAX_SCANS:
        raise InputError(
            "too_much_to_remember",
            "{origin}: that makes {n_labels:,} scans of {n:,} samples, and adjustments hold "
            "up to {max_scans:,} of {max_samples:,}; train a new model",
            origin=data.scans.origin,
            n_labels=len(rows),
            n=n_samples,
            max_scans=MAX_SCANS,
            max_samples=MAX_SAMPLES,
        )
    return LabScans.of(rows.values())


def _features(fleet: Fleet, data: Dataset) -> NDArray[np.float32]:
    model, n_fitted = fleet.stored.model, len(data.targets)
    reading = fleet.read_each(data, data.covered_by(model))
    [features] = model.run(reading.standardised, ["features"])
    features[:, -1 - n_fitted : -1] += reading.corrections[:, :n_fitted]
    # Rounded as the file will hold them, so that a later adjustment sees the same numbers.
    return features.astype(np.float32)


def stored_rows(stored: StoredModel) -> Iterator[_Row]:
    card = stored.card
    if "lab_checks" in card:
        last = max(at for at, entry in enumerate(card["provenance"]) if "why" not in entry)
        tables = (stored.constants[name] for name in CHECK_CONSTANTS)
        for cells, features, lab in zip(card["lab_checks"]["scans"], *tables, strict=True):
            # Release 0.2.0 kept the first four cells, and learnt all its samples at each revision.
            rest = cells[4:] or (text_hash(f"{cells[1:3]}{lab}"), "", card["checked"], last)
            yield ScanFacts(*cells[:4], *rest), features, lab


@dataclass(frozen=True)
class Unadjusted:
    """A model as it was before its lab samples.

    Attributes
    ----------
    ranges : each target's calibrated one
    first_harvests : those whose samples made the instrument known, in a file of release 0.2.0
    frees_slope : whether any adjustment asked for a slope correction
    """

    stage: HarvestStage
    checks: dict[str, Check]
    ranges: list[list[float]]
    first_harvests: Sequence[str] = ()
    frees_slope: bool = False

    @classmethod
    def of(cls, stored: StoredModel) -> Unadjusted:
        card = stored.card
        stage = HarvestStage.from_file(stored.constants, card["harvest_slots"])
        now = cls(stage, checks_of(card), [it["range"] for it in card["targets"].values()])
        if "lab_checks" not in card:
            return now
        record = dict(card["lab_checks"]["unadjusted"])
        record.pop("instruments", None)
        if "checks" not in record:
            # As release 0.2.0 wrote it.
            known = set().union(*record.pop("harvests"))
            record["checks"] = {name: it for name, it in now.checks.items() if name in known}
            record["first_harvests"] = list(now.checks) * record.pop("is_new_instrument")
        # Adjustments only append slots.
        slots = now.stage.slots[: record.pop("n_slots")]
        return cls(HarvestStage(slots, record.pop("slot_of")), **record)

    def record(self) -> dict[str, Any]:
        """Return what the card keeps of it, and `of` reads back."""
        plain = {name: value for name, value in vars(self).items() if name != "stage"}
        return {"n_slots": len(self.stage.slots), "slot_of": dict(self.stage.slot_of), **plain}
