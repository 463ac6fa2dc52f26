"""The hub's stored scans as physical samples, and as the table that training reads."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from itertools import groupby

import numpy as np

from nirmill.api.models import Model
from nirmill.jobs.work import Work
from nirmill_agent.codes import fold
from nirmill_agent.hub.store.calibrations import lab_values
from nirmill_agent.hub.store.calibrations.lab_values import LabValue
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records.reading import load_many, spectrum_of
from nirmill_agent.model.harvest import harvest_of
from nirmill_agent.protocol.results import Spectrum
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.records.rows import Row
from nirmill_agent.records.search import Search
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import join
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.lab.headers import parse_header
from nirmill_training.wording import listing

# Mills reuse ids, some of them daily. Scans of one id with a longer pause are two samples.
_LONGEST_PAUSE = timedelta(hours=8)
# A stream may scan one id for hours.
_MAX_SCANS = 20


@dataclass(eq=False)
class Sample:
    """``label`` is its id, with the time where the id alone is not unique."""

    id: str
    scans: list[Row]
    values: dict[str, LabValue] = field(default_factory=dict)
    label: str = ""

    @property
    def time(self) -> str:
        return str(self.scans[0].message["time"])

    @property
    def days(self) -> tuple[date, ...]:
        ends = (self.scans[0], self.scans[-1])
        return tuple(parse_time(row.message["time"]).astimezone().date() for row in ends)

    @property
    def harvest(self) -> str:
        return harvest_of(self.scans[0].message.get("harvest"), self.time)


def search_of(work: Work) -> Search:
    return Search(*work.place[:3], kind="sample", only_holding=True)


def is_usable(work: Work, row: Row) -> bool:
    """Each instrument has its own bias, so only the station's present one counts."""
    message = row.message
    is_own = work.request.instrument in (None, message["instrument"]["serial"])
    return bool(row.sample) and row.holds and is_own and message["status"] != "invalid"


def samples_among(scans: Iterable[Row]) -> list[Sample]:
    found: list[Sample] = []
    latest: dict[str, Sample] = {}
    for row in sorted(scans, key=lambda row: (row.message["time"], row.id)):
        sample = latest.get(folded := fold(row.sample or ""))
        if sample is None or _pause(sample.scans[-1], row) > _LONGEST_PAUSE:
            sample = latest[folded] = Sample(row.sample or "", [])
            found.append(sample)
        sample.scans.append(row)
    for sample in found:
        sample.scans = sample.scans[:: -(-len(sample.scans) // _MAX_SCANS)]
    return _labelled(found)


def with_lab_values(work: Work, fresh: Sequence[LabValue] = ()) -> list[Sample]:
    """The samples that have lab values, oldest first. ``fresh`` ones have yet to be stored."""
    by_scan: dict[int, Sample] = {}
    lost = []
    with work.store.reading() as view:
        values = [*fresh, *lab_values.newest(view, work.place)]
        ids = sorted({scan for value in values for scan in value.scans})
        stored = {row.id: row for row in load_many(view, "results", ids)}
    for value in (value for value in values if value.scans):
        # An id or a product may have been corrected since the value was matched.
        scans = [stored[scan] for scan in value.scans if scan in stored]
        scans = [it for it in scans if is_usable(work, it) and has_id(it, value.sample)]
        if not scans:
            lost.append(value.sample)
            continue
        known = next((by_scan[row.id] for row in scans if row.id in by_scan), None)
        sample = known or Sample(value.sample, scans)
        by_scan |= dict.fromkeys((row.id for row in scans), sample)
        sample.values.setdefault(value.target, value)
    if lost := list(dict.fromkeys(lost)):
        note(
            f"Left out {len(lost)} samples whose scans are of another instrument, or have had "
            f"their id or product corrected: {listing(lost)}"
        )
    return _labelled(sorted(dict.fromkeys(by_scan.values()), key=lambda sample: sample.time))


def on_terms_of(model: Model, samples: Iterable[Sample]) -> list[Sample]:
    """Keep the values that have the model's unit and basis, so that none is misread."""
    terms = {name: (it["unit"], it["moisture_basis"]) for name, it in model.card["targets"].items()}
    kept, others = [], []
    for sample in samples:
        own = {name: it for name, it in sample.values.items() if name in terms}
        fitting = {
            name: it for name, it in own.items() if (it.unit, it.moisture_basis) == terms[name]
        }
        others += [sample.id] * (len(fitting) < len(own))
        kept += [replace(sample, values=fitting)] * bool(fitting)
    if others:
        note(
            f"Left out values with another unit or basis than {model.runtime.name}'s; "
            f"enter them again: {listing(others)}"
        )
    return kept


def table_of(work: Work, samples: Sequence[Sample], harvest_column: str = "harvest") -> Spectra:
    """Return the samples' scans, with their lab values beside them."""
    with work.store.reading() as view:
        scans = list(_scans(view, samples))
    if not scans:
        raise InputError("the hub has no scans with lab values for this; enter the values first")
    if missing := {it.label for it in samples} - {sample.label for sample, *_ in scans}:
        note(f"The spectra of {len(missing)} samples have not arrived: {listing(sorted(missing))}")
    parts = []
    for axis, group in groupby(scans, key=lambda scan: scan[2]["wavelengths_nm"]):
        alike = list(group)
        cells = [_cells(sample, row, harvest_column) for sample, row, _ in alike]
        names = dict.fromkeys(name for each in cells for name in each)
        parts.append(
            Spectra(
                np.array([spectrum["absorbance"] for *_, spectrum in alike], dtype=float),
                np.array(axis),
                [sample.label for sample, *_ in alike],
                columns={name: [each.get(name, "") for each in cells] for name in names},
                origin="the stored scans",
            )
        )
    return join(parts)


def _scans(view: View, samples: Iterable[Sample]) -> Iterable[tuple[Sample, Row, Spectrum]]:
    for sample in samples:
        for row in sample.scans:
            if (spectrum := spectrum_of(view, row)) and spectrum["wavelengths_nm"]:
                yield sample, row, spectrum


def _cells(sample: Sample, row: Row, harvest_column: str) -> Mapping[str, str]:
    return {
        "time": row.message["time"],
        harvest_column: sample.harvest,
        "instrument": row.message["instrument"]["serial"] or "",
        "simulated": str(row.message["simulated"]).lower(),
        **{_header(value): repr(value.value) for value in sample.values.values()},
    }


def _header(value: LabValue) -> str:
    """State unit and basis, so that options meant for an uploaded table leave these alone."""
    named = parse_header(value.target)
    if named.unit or named.basis is not None:
        return value.target
    is_known = value.unit and parse_header(f"x ({value.unit})").unit == value.unit
    unit = f" ({value.unit})" if is_known else ""
    basis = "" if value.moisture_basis is None else f" ({value.moisture_basis:g}% mb)"
    return f"{value.target}{unit}{basis}"


def _labelled(samples: list[Sample]) -> list[Sample]:
    uses = Counter(sample.id for sample in samples)
    for sample in samples:
        when = f" of {parse_time(sample.time).astimezone():%Y-%m-%d %Hh}"
        sample.label = sample.id + when * (uses[sample.id] > 1)
    return samples


def has_id(row: Row, sample: str) -> bool:
    return fold(row.sample or "") == fold(sample)


def _pause(earlier: Row, later: Row) -> timedelta:
    return parse_time(later.message["time"]) - parse_time(earlier.message["time"])
