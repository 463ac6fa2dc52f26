"""Chooses, among a station's recent samples, those to send to the lab."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice

import nirmill
from nirmill.jobs import samples
from nirmill.jobs.work import Work
from nirmill_agent.hub.calibrations import questions
from nirmill_agent.hub.store.calibrations import lab_values
from nirmill_agent.hub.store.calibrations.jobs import Outcome
from nirmill_agent.hub.store.records.listing import Listing
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_training.data.targets import fitted_names, targets_of

_DAYS = 30
_MAX_RESULTS = 50_000
_MAX_SAMPLES = 1000


def select(work: Work) -> Outcome:
    model, options = work.require_present(), work.options(questions.SELECTION)
    days = options.pop("days", _DAYS)
    if options.get("count") == options.get("random") == 0:
        raise InputError(
            "count_needed",
            "ask for at least one sample, with {count_option}",
            count_option=option("count"),
        )
    work.stage("Reading the scans")
    recent = replace(samples.search_of(work), since=datetime.now(UTC) - timedelta(days=days))
    with work.store.reading() as view:
        is_analysed = lab_values.analysed(view, work.place, fitted_names(targets_of(model.card)))
        scans = islice(Listing(view, ["results"], recent).rows(), _MAX_RESULTS)
        found = [
            sample
            for sample in samples.samples_among(work, scans)
            if work.request.harvest in (None, sample.harvest)
            and not is_analysed(sample.scans[0].id, sample.id)
        ]
    if not found:
        raise InputError(
            "nothing_to_select",
            "in the last {days} days, the station has scanned no sample of this harvest that has "
            "an id and lacks lab values; scan some with their ids, or raise {days_option}",
            days=days,
            days_option=option("days"),
        )
    if len(found) > _MAX_SAMPLES:
        note(f"Chose among the newest {_MAX_SAMPLES:,} samples.")
    by_key = {sample.key: sample for sample in found[-_MAX_SAMPLES:]}
    spectra = samples.spectra_of(work, list(by_key.values()))
    work.stage("Choosing")
    picks = nirmill.select(model, spectra, **options)
    chosen = zip(map(by_key.__getitem__, picks.scans.columns["lot"]), picks.rows, strict=True)
    return Outcome(
        f"Send these {len(picks)} samples to the lab",
        header=["sample", "purpose", "scanned", "result", "lot"],
        rows=[[it.id, pick[1], it.time, it.scans[0].id, it.key] for it, pick in chosen],
    )
