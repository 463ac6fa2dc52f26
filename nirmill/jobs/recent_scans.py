"""The jobs that look through a site's recent scans: choosing samples for the lab, and plotting."""

from dataclasses import replace

import numpy as np

import nirmill
from nirmill.jobs import samples
from nirmill.jobs.samples import Sample
from nirmill.jobs.work import Work
from nirmill_agent.hub.calibrations import first_model, questions
from nirmill_agent.hub.store.calibrations import lab_values
from nirmill_agent.hub.store.calibrations.jobs import Outcome
from nirmill_agent.hub.store.calibrations.models import Target
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.text import counted
from nirmill_training.data.targets import fitted_names, targets_of
from nirmill_training.maintenance.first_samples import spanning

_DAYS = 30
_MOST_TO_CHOOSE_FROM = 50_000
_MAX_SAMPLES = 1000
_MOST_TO_DRAW = 10_000


def select(work: Work) -> Outcome:
    """Choose the samples to send to the lab."""
    model, options = work.present, work.options(questions.SELECTION)
    days = options.pop("days", _DAYS)
    if options.get("count") == options.get("random") == 0:
        raise InputError(
            "count_needed",
            "ask for at least one sample, with {count_option}",
            count_option=option("count"),
        )
    work.stage("Reading the scans")
    targets = fitted_names(targets_of(model.card)) if model else ()
    with work.store.reading() as view:
        is_analysed = lab_values.analysed(view, work.at_site, targets)
    found = [
        sample
        for sample in samples.recent(
            work, work.at_site, days, _MOST_TO_CHOOSE_FROM // len(work.at_site)
        )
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
        f"Send {counted(len(chosen), 'sample')} to the lab",
        header=["sample", "purpose", "scanned", "result", "lot"],
        rows=[[it.id, why, it.time, it.scans[0].id, it.key] for it, why in chosen],
    )


def _spanning(work: Work, waiting: list[Sample], count: int) -> list[str]:
    """Return the keys of the samples that differ most from each other and the analysed ones."""
    keys, absorbance = samples.mean_spectra(work, [*samples.with_lab_values(work), *waiting])
    is_analysed = ~np.isin(keys, [sample.key for sample in waiting])
    return [keys[row] for row in spanning(absorbance, is_analysed, count)]


def explore(work: Work) -> Outcome:
    """Draw the recent scans, and all that have lab values."""
    options = work.options(questions.OF_JOB["explore"])
    days, most = options.pop("days", _DAYS), _MOST_TO_DRAW // len(work.at_site)
    work.stage("Reading the scans")
    # Only this site's samples: whoever may open the page need not be allowed to see another's.
    recent = samples.recent(work, work.at_site, days, most)
    analysed = [it for it in samples.with_lab_values(work) if not it.is_nameless]
    found = {it.key: it for it in (*recent, *analysed)}
    if not found:
        raise InputError(
            "nothing_to_explore",
            "in the last {days} days, the station has scanned no sample that has an id; "
            "scan some with their ids, or raise {days_option}",
            days=days,
            days_option=option("days"),
        )
    scans = samples.spectra_of(work, sorted(found.values(), key=lambda it: it.time))
    columns = dict(scans.columns)
    for analyte, values in samples.lab_of(analysed).kept.items():
        terms = Target(analyte.unit, analyte.moisture_basis).terms
        name = f"{analyte.name} ({terms})" if terms else analyte.name
        columns[name] = [str(values.get(lot, "")) for lot in columns["lot"]]
    work.stage("Drawing")
    seen = nirmill.explore(replace(scans, columns=columns), model=work.present, **options)
    return Outcome(
        f"Drew {counted(len(seen.scores), 'scan')}", report=work.keep_report(seen.report)
    )
