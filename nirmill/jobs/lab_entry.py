"""Reads the lab's values, matches them to scans, and keeps them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from math import isfinite

import numpy as np

from nirmill.api.lab import lab_source
from nirmill.jobs import checking, samples
from nirmill.jobs.samples import Sample
from nirmill.jobs.work import Work
from nirmill_agent.codes import fold, indexable
from nirmill_agent.hub.calibrations import first_model, questions, standing
from nirmill_agent.hub.store.calibrations import lab_values, models
from nirmill_agent.hub.store.calibrations.jobs import Outcome
from nirmill_agent.hub.store.calibrations.lab_values import LabValue
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.records.search import Listing
from nirmill_agent.model.operations import Targets
from nirmill_agent.protocol.wire import timestamp
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Table
from nirmill_drivers.text import counted
from nirmill_training.data.analytes import Analyte
from nirmill_training.data.lab.join import match_samples
from nirmill_training.data.lab.source import LabSource, gathered, sample_values
from nirmill_training.data.targets import make_targets
from nirmill_training.wording import listing

MAX_ROWS = 10_000
_MAX_SCANS_OF_AN_ID = 20_000
# The columns of the sheet for the lab that only find the sample.
_OF_THE_SHEET = {"date", "lot"}


def enter(work: Work) -> Outcome:
    assert work.request.lab
    work.stage("Reading the lab's values")
    source = lab_source(work.file(work.request.lab), work.options(questions.LAB_FILE))
    table = source.table
    assert table is not None
    if len(table) > MAX_ROWS:
        raise InputError(
            "lab_file_too_long",
            "{origin}: has {n_table:,} rows; upload {max_rows:,} at a time",
            origin=table.origin,
            n_table=len(table),
            max_rows=MAX_ROWS,
        )
    work.stage("Matching them to the scans")
    by_place, analytes = _values(work, replace(source, needs_all=False), table)
    values = [value for own in by_place.values() for value in own]
    if not values:
        raise InputError(
            "lab_file_without_values",
            "{origin}: no row has both a sample id and a value",
            origin=table.origin,
        )
    found = {(value.sample, value.scans, value.unmatched) for value in values}
    strays = sorted((sample, why) for sample, _, why in found if why)
    if len(strays) == len(found):
        raise InputError(
            "no_sample_matches",
            "no sample matches a scan, so nothing was kept. For {first}: {why}. If {ids} are not "
            "the ids, fill in {lab_id_column_option}; "
            "if the dates do not apply, {lab_date_option}",
            first=strays[0][0],
            why=strays[0][1],
            ids=listing([sample for sample, _ in strays], 3),
            lab_id_column_option=option("lab_id_column"),
            lab_date_option=option("lab_date", "none"),
        )
    work.writes += [partial(lab_values.add, place=at, values=own) for at, own in by_place.items()]
    counts = Counter(value.target for value in values if value.scans)
    kept = ", ".join(f"{counts[it.name]} of {it.name}" for it in analytes)
    summary = f"{kept}; {len(found) - len(strays)} of {len(found)} samples match a scan"
    work.audit("entered lab values", f"{table.origin}; {summary}")
    if work.present and work.present.runtime.kind.uses_lab_values:
        checking.review(work, work.present, samples.with_lab_values(work, values))
    return Outcome(
        f"Kept the values: {summary}", header=["sample", "why"], rows=list(map(list, strays))
    )


def _values(
    work: Work, source: LabSource, table: Table
) -> tuple[dict[Place, list[LabValue]], list[Analyte]]:
    """Join, convert and average as the commands do. A value belongs to its scan's station."""
    scanned = _scanned(work, table.samples)
    scans = samples.described([(sample, row) for sample in scanned for row in sample.scans])
    keys = np.repeat(np.arange(len(scanned)), [len(sample.scans) for sample in scanned])
    matches = match_samples(scans, keys, table, source.lab_date)
    if nameless := sum(not fold(match.sample) for match in matches):
        note(f"Left out {counted(nameless, 'row')} without a sample id.")
    matches = [match for match in matches if fold(match.sample)]
    analytes = _analytes(work, source, scans)
    columns = source.columns(scans, analytes)
    used = {it.header.text for each in columns for it in each} | {source.lab_date, *_OF_THE_SHEET}
    if unused := [name for name in table.columns if name not in used]:
        note(f"No values were kept from these columns: {listing(unused, 30)}")
    entered = indexable(table.origin), timestamp(), work.job.started_by
    values: dict[Place, list[LabValue]] = {}
    for it, own in zip(analytes, columns, strict=True):
        for at, number in sample_values(it, matches, gathered(table, own, it), {}).items():
            name, _, key, why_not = matches[at]
            ids = () if key is None else tuple(row.id for row in scanned[key].scans)
            name = indexable(name) if key is None else scanned[key].id
            measured = it.name, number, it.unit, it.moisture_basis
            station = (
                work.place.station if key is None else scanned[key].scans[0].message["station"]
            )
            if isfinite(number):
                kept = values.setdefault(work.place._replace(station=station), [])
                kept.append(LabValue(name, *measured, ids, why_not, *entered))
    return values, analytes


def _scanned(work: Work, ids: Sequence[str]) -> list[Sample]:
    searches = (
        replace(samples.search_of(place), sample=it)
        for it in set(ids)
        if fold(it)
        for place in work.at_site
    )
    with work.store.reading() as view:
        found = (
            islice(Listing(view, ["results"], it).rows(), _MAX_SCANS_OF_AN_ID) for it in searches
        )
        return samples.samples_among(work, (row for rows in found for row in rows))


def _analytes(work: Work, source: LabSource, scans: Table) -> list[Analyte]:
    """Those that the form names, or else those of all the product's models."""
    asked = Targets(**work.options(questions.TARGETS))
    known: dict[str, Analyte] = {}
    if not (asked.targets or asked.pasting):
        with work.store.reading() as view:
            for it in standing.of_product(view, work.place):
                record = models.load(
                    view, it.place, work.request.active if it.place == work.place else it.active
                )
                for name, target in record.facts.fitted.items() if record else ():
                    known.setdefault(name, Analyte(name, target.unit, target.moisture_basis))
                # Until the hub has a model's file, the headers give its units.
                names = list(first_model.targets(view, it.place)) if it.collects else []
                if it.model and "harvests" in it.model and not record:
                    names = it.model["targets"]
                given = (name for name in names if source.has_column(scans, name))
                asked = replace(asked, targets=(*asked.targets, *given))
    named = make_targets(asked, source, scans) if asked.targets or not known else []
    return list(({it.name: it for it in named if not it.difference} | known).values())
