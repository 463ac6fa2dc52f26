"""The hub's stored scans as physical samples, each of which is one lot."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import groupby, islice
from math import ceil
from typing import cast

import numpy as np

from nirmill.api.models import Model
from nirmill.jobs.work import Work
from nirmill_agent.codes import fold
from nirmill_agent.hub.store import schema
from nirmill_agent.hub.store.calibrations import jobs, lab_values
from nirmill_agent.hub.store.calibrations.lab_values import LabValue
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.records.reading import load_many, spectrum_of
from nirmill_agent.hub.store.records.search import Listing
from nirmill_agent.protocol.results import parts_of, scanned_values
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.records.rows import Row, Search, single_key, subject_key
from nirmill_agent.results.limits import decision_of
from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Table, join
from nirmill_drivers.spectra import Spectra
from nirmill_drivers.text import counted
from nirmill_training.data.analytes import Analyte
from nirmill_training.data.lab.source import LabSource
from nirmill_training.validation.metrics import group_means
from nirmill_training.wording import listing

_ORIGIN = "the stored scans"
# Without lots, scans of one id are repeats only if each follows the last at once.
_LONGEST_PAUSE = timedelta(minutes=15)
# A stream may scan one id for hours.
_MAX_SCANS = 20
# So many of the lists of samples for the lab are looked through.
_MOST_LISTS = 1000


@dataclass(eq=False)
class Sample:
    """``values`` are the lab's, by target.

    One that ``is_in_doubt`` went to the lab to be settled, so it is no fair test of a model.
    One that ``is_nameless`` is another site's, whose ids the people here may not see.
    """

    scans: list[Row]
    values: dict[str, LabValue] = field(default_factory=dict)
    is_in_doubt: bool = False
    is_nameless: bool = False

    @property
    def key(self) -> str:
        return self.scans[0].lot_key or single_key(self.scans[0].message)

    @property
    def id(self) -> str:
        return f"result {self.scans[0].id}" if self.is_nameless else self.scans[0].sample or ""

    @property
    def instrument(self) -> str | None:
        return cast(str | None, self.scans[0].message["instrument"]["serial"])

    @property
    def time(self) -> str:
        return str(self.scans[0].message["time"])

    @property
    def harvest(self) -> str:
        return str(self.scans[0].message.get("harvest", self.time[:4]))


def search_of(place: Place) -> Search:
    return Search(*place[:3], kind="sample", only_holding=True)


def recent(
    work: Work, places: Sequence[Place], days: float, most: int, part_of_id: str | None = None
) -> list[Sample]:
    """Return the samples of the last ``days``, from each station's newest ``most`` scans."""
    since, scans = datetime.now(UTC) - timedelta(days=days), []
    with work.store.reading() as view:
        for place in places:
            search = replace(search_of(place), since=since, sample=part_of_id, match="part")
            own = list(islice(Listing(view, ["results"], search).rows(), most))
            if len(own) == most and place.site == work.place.site:
                note(f"Took only the newest {most:,} scans of {place.station}.")
            scans += own
    return samples_among(work, scans)


def samples_among(work: Work, scans: Iterable[Row]) -> list[Sample]:
    """Group scans into samples. Return those that have a usable scan, oldest first."""
    lots: dict[object, list[Row]] = {}
    run: list[Row] = []
    by_place = {(row.message["journal"], row.message["seq"]): row for row in scans}
    for _, row in sorted(by_place.items()):
        first_of_run = run[0] if run and _repeats(run[-1], row) else row
        run = lots.setdefault(row.lot_key or first_of_run.id, [])
        run.append(row)
    usable = ([row for row in rows if _is_usable(work, row)] for rows in lots.values())
    found = (Sample(rows[:: ceil(len(rows) / _MAX_SCANS)]) for rows in usable if rows)
    return sorted(found, key=lambda sample: sample.time)


def with_lab_values(work: Work, fresh: Sequence[LabValue] = ()) -> list[Sample]:
    """The samples that have lab values, oldest first. ``fresh`` ones have yet to be stored."""
    found: dict[str, Sample] = {}
    lost = []
    with work.store.reading() as view:
        values = [(it, False) for it in fresh] + [
            (it, place not in work.at_site)
            for place in work.served
            for it in lab_values.newest(view, place)
        ]
        ids = sorted({scan for value, _ in values for scan in value.scans})
        stored = {it.id: it for it in load_many(view, "results", ids) if _is_usable(work, it)}
    for value, is_nameless in values:
        # An id or a product may have been corrected since the value was matched.
        own = (stored[scan] for scan in value.scans if scan in stored)
        rows = [row for row in own if fold(row.sample or "") == fold(value.sample)]
        sample = Sample(rows, is_nameless=is_nameless)
        if len({row.lot_key for row in sample.scans}) == 1:
            sample = found.setdefault(sample.key, sample)
            sample.values.setdefault(value.target, value)
            sample.is_in_doubt |= value.source == lab_values.SETTLEMENT
        elif value.scans and not is_nameless:
            lost.append(value.sample)
    if lost:
        note(
            f"Left out {counted(len(set(lost)), 'sample')} whose scans are of another instrument "
            f"or of several loads, or have had their id or product corrected: {listing(lost)}"
        )
    _mark_doubts(work, list(found.values()))
    return sorted(found.values(), key=lambda sample: sample.time)


def lab_of(samples: Iterable[Sample], model: Model | None = None) -> LabSource:
    """Return their values. For a ``model``, only those that can be brought to its basis."""
    kept: dict[Analyte, dict[str, float]] = {}
    targets, others = model.card["targets"] if model else {}, []
    for sample in samples:
        for name, it in sample.values.items():
            wanted = targets[name]["moisture_basis"] if name in targets else it.moisture_basis
            if (wanted is None) == (it.moisture_basis is None):
                analyte = Analyte(name, it.unit, it.moisture_basis)
                kept.setdefault(analyte, {})[sample.key] = it.value
            else:
                others.append(sample.id)
    if others:
        note(f"Left out values on another moisture basis; enter them again: {listing(others)}")
    return LabSource(kept=kept)


def described(scans: Sequence[tuple[Sample, Row]]) -> Table:
    """Return what is known of each scan besides its spectrum."""
    rows = [_facts(*scan) for scan in scans]
    columns = {name: [row[name] for row in rows] for name in next(iter(rows), ())}
    return Table([sample.id for sample, _ in scans], columns, _ORIGIN)


def spectra_of(work: Work, samples: Sequence[Sample]) -> Spectra:
    with work.store.reading() as view:
        scans = [(it, row, spectrum_of(view, row)) for it in samples for row in it.scans]
    arrived = [
        (it, row, spectrum)
        for it, row, spectrum in scans
        if spectrum and spectrum["wavelengths_nm"]
    ]
    if not arrived:
        raise InputError(
            "no_stored_lab_values",
            "the hub has no scans with lab values for this; enter the values first",
        )
    if missing := sorted(it.id for it in set(samples).difference(it for it, *_ in arrived)):
        note(f"No spectra have arrived for {counted(len(missing), 'sample')}: {listing(missing)}")
    parts = []
    for axis, group in groupby(arrived, key=lambda scan: scan[2]["wavelengths_nm"]):
        alike = list(group)
        table = described([scan[:2] for scan in alike])
        values = np.array([spectrum["absorbance"] for *_, spectrum in alike], dtype=float)
        parts.append(
            Spectra(values, np.array(axis), table.samples, columns=table.columns, origin=_ORIGIN)
        )
    return join(parts, work.present.wavelengths_nm if work.present else None)


def mean_spectra(work: Work, samples: Sequence[Sample]) -> tuple[list[str], Floats]:
    """Return the keys of those whose scans have arrived, and a row of absorbance for each."""
    spectra = spectra_of(work, samples)
    keys, groups = np.unique(spectra.columns["lot"], return_inverse=True)
    return keys.tolist(), group_means(spectra.absorbance(spectra.wavelengths_nm), groups)


def _mark_doubts(work: Work, known: Sequence[Sample]) -> None:
    """An inconclusive load counts as sent to be settled, unless the hub listed it for the lab."""
    with work.store.reading() as view:
        keys = (subject_key(it.scans[0].message, it.key) for it in known)
        stored = load_many(view, "lots", keys, schema.lots.c.holds, by="about")
        lists = [
            job
            for place in work.served
            for job in jobs.newest(view, place, _MOST_LISTS, kind="select", state="done")
        ]
    lots = {row.message["id"]: row.message for row in stored}
    chosen = {result for job in lists for _, _, _, result, *_ in job.outcome.rows}
    for sample in known:
        load = lots.get(sample.key, sample.scans[-1].message)
        limits = (part.get("limit", {}) for part in scanned_values(load).values())
        is_near = any(limit.get("outcome") == "inconclusive" for limit in limits)
        measured = load["settled"]["was"] if "settled" in load else decision_of(load)
        sample.is_in_doubt |= is_near and measured == "inconclusive"
        sample.is_in_doubt &= chosen.isdisjoint(row.id for row in sample.scans)


def _facts(sample: Sample, row: Row) -> Mapping[str, str]:
    message, time = row.message, parse_time(row.message["time"]).astimezone()
    return {
        "lot": sample.key,
        "site": message["site"],
        "ticket": str(message.get("tags", {}).get("ticket", "")),
        "time": time.isoformat(timespec="seconds"),
        # A station names a harvest after the year, unless it is told another name.
        "harvest": "" if sample.harvest == str(time.year) else sample.harvest,
        "instrument": message["instrument"]["serial"] or "",
        "simulated": str(message["simulated"]).lower(),
        "in_doubt": "true" if sample.is_in_doubt else "",
    }


def _is_usable(work: Work, row: Row) -> bool:
    """Each instrument has its own bias, so only its station's present one counts."""
    message = row.message
    serial = work.instruments.get((message["site"], message["station"]))
    is_own = serial in (None, message["instrument"]["serial"])
    # An outlier to a model can teach it. One without any model's finding is just a bad scan.
    is_sound = message["status"] == "ok" or (
        message["status"] == "outlier" and any(parts_of(message))
    )
    return bool(row.sample) and row.holds and is_own and is_sound


def _repeats(earlier: Row, later: Row) -> bool:
    first, second = earlier.message, later.message
    is_next = (first["journal"], first["seq"] + 1) == (second["journal"], second["seq"])
    pause = parse_time(second["time"]) - parse_time(first["time"])
    return (
        is_next
        and fold(earlier.sample or "") == fold(later.sample or "")
        and pause <= _LONGEST_PAUSE
    )
