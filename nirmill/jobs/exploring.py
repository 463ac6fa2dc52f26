"""Draws a calibration's stored scans: the recent ones, and all that have lab values."""

from dataclasses import replace

import nirmill
from nirmill.jobs import samples
from nirmill.jobs.work import Work
from nirmill_agent.hub.calibrations import questions
from nirmill_agent.hub.store.calibrations.jobs import Outcome
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError

_DAYS = 30
_MAX_SCANS = 10_000


def explore(work: Work) -> Outcome:
    options = work.options(questions.OF_JOB["explore"])
    days, most = options.pop("days", _DAYS), _MAX_SCANS // len(work.at_site)
    work.stage("Reading the scans")
    rows = []
    # Only this site's samples: whoever may open the page need not be allowed to see another's.
    with work.store.reading() as view:
        for place in work.at_site:
            rows += (own := list(samples.recent(view, samples.search_of(place), days, most)))
            if len(own) == most:
                note(f"Took only the newest {most:,} scans of {place.station}.")
    analysed = [it for it in samples.with_lab_values(work) if not it.is_nameless]
    found = {it.key: it for it in (*samples.samples_among(work, rows), *analysed)}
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
        basis = analyte.moisture_basis
        terms = filter(None, [analyte.unit, basis is not None and f"at {basis:g}% moisture"])
        name = f"{analyte.name} ({' '.join(map(str, terms))})".removesuffix(" ()")
        columns[name] = [str(values.get(lot, "")) for lot in columns["lot"]]
    work.stage("Drawing")
    seen = nirmill.explore(replace(scans, columns=columns), model=work.present, **options)
    return Outcome(f"Drew {len(seen.scores)} scans", report=work.keep_report(seen.report))
