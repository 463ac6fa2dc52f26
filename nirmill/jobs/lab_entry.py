"""Reads the lab's values, matches them to scans, and keeps them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from nirmill.api.calls import as_list
from nirmill.api.lab import lab_source
from nirmill.jobs import checking, samples
from nirmill.jobs.samples import Sample
from nirmill.jobs.work import Work
from nirmill_agent.codes import fold, indexable
from nirmill_agent.hub.calibrations import questions
from nirmill_agent.hub.store.calibrations import lab_values
from nirmill_agent.hub.store.calibrations.jobs import Outcome
from nirmill_agent.hub.store.calibrations.lab_values import LabValue
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import search
from nirmill_agent.protocol.wire import timestamp
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Table
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.lab.occasions import Occasion, occasions
from nirmill_training.data.lab.source import LabSource
from nirmill_training.data.targets import Target, make_targets, target_names, targets_of
from nirmill_training.wording import listing

MAX_ROWS = 10_000
_MAX_SCANS_OF_AN_ID = 20_000


class _Match(NamedTuple):
    """Rows of the lab's table with equal matches are determinations of one sample."""

    sample: str
    scans: tuple[int, ...] = ()
    why_not: str | None = None


def enter(work: Work) -> Outcome:
    assert work.request.lab
    work.stage("Reading the lab's values")
    source = lab_source(work.file(work.request.lab), work.options(questions.LAB_FILE), False)
    assert source.table is not None
    table = source.table
    if len(table) > MAX_ROWS:
        raise InputError(f"{table.origin}: has {len(table):,} rows; upload {MAX_ROWS:,} at a time")
    work.stage("Matching them to the scans")
    matches = _matches(work, table, source.lab_date)
    values = _converted(work, source, matches)
    if not values:
        raise InputError(f"{table.origin}: no row has both a sample id and a value")
    found = {(value.sample, value.scans, value.unmatched) for value in values}
    strays = sorted((sample, why) for sample, _, why in found if why)
    if len(strays) == len(found):
        raise InputError(
            f"no sample matches a scan, so nothing was kept. For {strays[0][0]}: {strays[0][1]}. "
            f"If {listing([sample for sample, _ in strays], 3)} are not the ids, fill in "
            f"{option('lab_id_column')}; if the dates do not apply, {option('lab_date', 'none')}"
        )
    work.writes.append(lambda connection: lab_values.add(connection, work.place, values))
    summary = f"{len(found) - len(strays)} of {len(found)} samples match a scan"
    work.audit("entered lab values", f"{table.origin}; {summary}")
    if work.present and work.present.runtime.kind.uses_lab_values:
        checking.review(work, work.present, samples.with_lab_values(work, values))
    return Outcome(
        f"Kept the values: {summary}",
        header=["sample", "why"],
        rows=[[it, why] for it, why in strays],
    )


def _matches(work: Work, table: Table, date_column: str | None) -> list[_Match]:
    scanned: dict[str, list[Sample]] = {}
    matches = []
    with work.store.reading() as view:
        for name, occasion in zip(table.samples, occasions(table, date_column), strict=True):
            if (folded := fold(name)) not in scanned:
                scanned[folded] = _scanned_as(work, view, name) if folded else []
            matches.append(_match(work, indexable(name), occasion, scanned[folded]))
    return matches


def _scanned_as(work: Work, view: View, name: str) -> list[Sample]:
    found = search.each(view, "results", replace(samples.search_of(work), sample=name))
    return samples.samples_among(
        row
        for row in islice(found, _MAX_SCANS_OF_AN_ID)
        if samples.is_usable(work, row) and samples.has_id(row, name)
    )


def _match(work: Work, name: str, lab: Occasion, scanned: Sequence[Sample]) -> _Match:
    if not scanned:
        return _Match(name, why_not=f"no usable scan of {work.place.title} has this id")
    fitting = [sample for sample in scanned if lab.fits(_occasion(work, sample))]
    if len(fitting) > 1:
        fitting = [it for it in fitting if not set(lab.days).isdisjoint(it.days)] or fitting
    if len(fitting) == 1:
        return _Match(fitting[0].id, tuple(row.id for row in fitting[0].scans))
    days = listing([str(sample.days[0]) for sample in (fitting or scanned)[::-1]], 3)
    if fitting:
        return _Match(name, why_not=f"this id was scanned on {days}; give the day of its scan")
    return _Match(name, why_not=f"its site, date or year does not fit the scan of {days}")


def _occasion(work: Work, sample: Sample) -> Occasion:
    columns = {"site": [work.place.site], "harvest": [sample.harvest]}
    [occasion] = occasions(Table([sample.id], columns, "the stored scans"))
    return occasion._replace(days=sample.days, year=sample.days[0].year)


def _converted(work: Work, source: LabSource, matches: Sequence[_Match]) -> list[LabValue]:
    """Convert and average as the commands do, with the matching already settled."""
    assert source.table is not None
    labels = _labels(matches)
    if nameless := sum(not match.sample for match in matches):
        note(f"Left out {nameless} rows without a sample id.")
    # The join is by label alone, which must not be split again by the table's sites.
    columns = {name: it for name, it in source.table.columns.items() if fold(name) != "site"}
    table = Table([labels[match] for match in matches], columns, source.table.origin)
    source = replace(source, table=table, lab_date="none")
    blanks = Spectra(np.zeros((len(labels), 1)), np.ones(1), list(labels.values()))
    targets = _targets(work, source, blanks)
    numbers = source.values(blanks, targets).values.tolist()
    entered = (indexable(table.origin), timestamp(), work.job.started_by)
    return [
        LabValue(match.sample, it.name, number, it.unit, it.moisture_basis, *match[1:], *entered)
        for match, row in zip(labels, numbers, strict=True)
        for it, number in zip(targets, row, strict=True)
        if match.sample and np.isfinite(number)
    ]


def _labels(matches: Sequence[_Match]) -> dict[_Match, str]:
    labels: dict[_Match, str] = {}
    taken = set()
    for match in dict.fromkeys(matches):
        is_taken = match.sample in taken or not match.sample
        labels[match] = match.sample + f" ({len(labels) + 1})" * is_taken
        taken.add(match.sample)
    return labels


def _targets(work: Work, source: LabSource, scans: Spectra) -> list[Target]:
    """Those that the form names, or else the present model's."""
    said = work.options(questions.TARGETS)
    pasting = said.get("pasting", False)
    if work.present and work.present.targets and not (pasting or "targets" in said):
        targets = targets_of(work.present.card)
    else:
        names = target_names(as_list(said.get("targets")), pasting)
        terms = (said.get("unit"), said.get("moisture_basis"), source.headers(scans, names))
        targets = make_targets(names, pasting, *terms)
    return [target for target in targets if target.difference is None]
