"""Compares a product's instruments on the samples that were scanned for that."""

from dataclasses import replace

import nirmill
from nirmill.jobs import checking, making, samples
from nirmill.jobs.samples import Sample
from nirmill.jobs.work import Work
from nirmill_agent.codes import fold
from nirmill_agent.hub.calibrations import questions
from nirmill_agent.hub.store.calibrations.jobs import Outcome
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_training.wording import listing

_DAYS = 7
_MAX_SCANS_OF_A_STATION = 2000


def ring_test(work: Work) -> Outcome:
    model, options = work.require_present(), work.options(questions.OF_JOB["ring"])
    beginnings, days = options.pop("ids", ["RING"]), options.pop("days", _DAYS)
    work.stage("Reading the scans")
    places = work.place, *(it.place for it in work.request.peers)
    found = {place: _newest(work, place, beginnings, days) for place in places}
    if absent := [it.station for it in places if not found[it] and it.site == work.place.site]:
        note(f"No such samples, from a named instrument, on: {listing(absent)}")
    if sum(map(bool, found.values())) < 2:
        raise InputError(
            "ring_not_scanned",
            "in the last {days} days, fewer than two stations have scanned samples whose ids begin "
            "with {ids}; scan them, or change {ids_option} or {days_option}",
            days=days,
            ids=listing(beginnings),
            ids_option=option("ids"),
            days_option=option("days"),
        )
    shared = [sample for own in found.values() for sample in own]
    spectra = samples.spectra_of(work, shared)
    day = max(spectra.columns["time"])[:10]
    work.stage("Comparing")
    spectra = replace(spectra, columns={**spectra.columns, "test": [day] * len(spectra)})
    test = nirmill.ring_test(model, spectra, **options)
    outcome = Outcome(
        f"Compared {len(test.advice)} instruments", header=test.header, rows=test.rows
    )
    if test.to_correct:
        making.keep(work, corrected := test.corrected(), "ring tested")
        checking.review(work, corrected, samples.with_lab_values(work))
        outcome.message += f", and made model {corrected.id} for {listing(test.to_correct)}"
        outcome.model = corrected.id
    return outcome


def _newest(work: Work, place: Place, beginnings: list[str], days: int) -> list[Sample]:
    """Return each id's last lot, since an earlier one may be from before a repair."""
    newest: dict[str, Sample] = {}
    for beginning in filter(fold, beginnings):
        search = replace(samples.search_of(place), sample=beginning, match="part")
        with work.store.reading() as view:
            rows = samples.recent(view, search, days, _MAX_SCANS_OF_A_STATION)
            newest |= {
                fold(it.id): it
                for it in samples.samples_among(work, rows)
                if fold(it.id).startswith(fold(beginning)) and it.instrument
            }
    return list(newest.values())
