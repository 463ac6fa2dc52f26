"""Chooses, among a site's recent samples, those to send to the lab."""

import numpy as np

import nirmill
from nirmill.jobs import samples
from nirmill.jobs.samples import Sample
from nirmill.jobs.work import Work
from nirmill_agent.hub.calibrations import first_model, questions
from nirmill_agent.hub.store.calibrations import lab_values
from nirmill_agent.hub.store.calibrations.jobs import Outcome
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_training.data.targets import fitted_names, targets_of
from nirmill_training.maintenance.first_samples import spanning

_DAYS = 30
_MAX_RESULTS = 50_000
_MAX_SAMPLES = 1000


def select(work: Work) -> Outcome:
    model, options = work.present, work.options(questions.SELECTION)
    days = options.pop("days", _DAYS)
    if options.get("count") == options.get("random") == 0:
        raise InputError(
            "count_needed",
            "ask for at least one sample, with {count_option}",
            count_option=option("count"),
        )
    work.stage("Reading the scans")
    searches = [samples.search_of(place) for place in work.at_site]
    with work.store.reading() as view:
        targets = fitted_names(targets_of(model.card)) if model else ()
        is_analysed = lab_values.analysed(view, work.at_site, targets)
        most = _MAX_RESULTS // len(searches)
        scans = (row for it in searches for row in samples.recent(view, it, days, most))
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
    work.stage("Choosing")
    if model:
        picks = nirmill.select(model, samples.spectra_of(work, list(by_key.values())), **options)
        purposes = dict(zip(picks.scans.columns["lot"], (it[1] for it in picks.rows), strict=True))
    else:
        count = options.get("count", first_model.FEWEST_SAMPLES)
        purposes = dict.fromkeys(_spanning(work, list(by_key.values()), count), "calibration")
    chosen = [(by_key[key], purpose) for key, purpose in purposes.items()]
    return Outcome(
        f"Send these {len(chosen)} samples to the lab",
        header=["sample", "purpose", "scanned", "result", "lot"],
        rows=[[it.id, why, it.time, it.scans[0].id, it.key] for it, why in chosen],
    )


def _spanning(work: Work, waiting: list[Sample], count: int) -> list[str]:
    """Return the keys of those that fill the widest gaps between the ones that the lab has had."""
    keys, absorbance = samples.mean_spectra(work, [*samples.with_lab_values(work), *waiting])
    is_analysed = ~np.isin(keys, [sample.key for sample in waiting])
    return [keys[row] for row in spanning(absorbance, is_analysed, count)]
