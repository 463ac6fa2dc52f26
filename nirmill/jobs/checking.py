"""Sets models against the lab values that the hub keeps."""

from collections.abc import Sequence

import nirmill
from nirmill.api.models import Model
from nirmill.api.validation import Validation
from nirmill.jobs import samples
from nirmill.jobs.samples import Sample
from nirmill.jobs.work import Work
from nirmill_agent.hub.calibrations import questions
from nirmill_agent.hub.store.calibrations.jobs import Outcome
from nirmill_agent.hub.store.calibrations.models import Chart, Comparison, Review
from nirmill_agent.protocol.wire import timestamp
from nirmill_drivers.audience import Audience, addressing, note
from nirmill_drivers.errors import InputError
from nirmill_training.maintenance.review import Finding, contests
from nirmill_training.wording import listing

# A check is of the model as it reads now, and old samples would hide a recent drift.
_NEWEST_SAMPLES = 100


def check(work: Work) -> Outcome:
    model = work.require_present()
    review(work, model, samples.with_lab_values(work))
    return Outcome(f"Checked model {model.id} against the lab", model=model.id)


def compare(work: Work) -> Outcome:
    old, new = work.require_present(), work.model(work.request.model)
    assert new
    judge(work, old, new, samples.with_lab_values(work))
    return Outcome(f"Compared model {new.id} with {old.id}", model=new.id)


def review(work: Work, model: Model, known: Sequence[Sample]) -> None:
    """Renew a model's advice and control charts."""
    work.stage(f"Checking model {model.id}")
    if doubts := [sample.id for sample in known if sample.is_in_doubt]:
        note(f"Sent to settle a doubt, so they teach but check nothing: {listing(doubts)}")
    try:
        found = _validate(work, model, _fair(known)[-_NEWEST_SAMPLES:])
    except InputError as error:
        work.note_on(model, Review(timestamp(), remark=str(error)))
        return
    charts = [_chart(finding) for finding in found.findings if not finding.instrument]
    work.note_on(model, Review(timestamp(), charts, report=work.keep_report(found.report)))


def judge(work: Work, old: Model | None, new: Model, known: Sequence[Sample]) -> None:
    """Check a new model, and compare it with the old on the samples that neither has seen."""
    review(work, new, known)
    if old is None:
        return
    work.stage("Comparing old and new")
    comparison = Comparison(timestamp(), old.id)
    try:
        comparison.contests = contests(_validate(work, old, _fair(known), new).findings)
        comparison.remark = "" if comparison.contests else "too few of the lab values are sound"
    except InputError as error:
        comparison.remark = str(error)
    work.note_on(new, comparison)


def _fair(known: Sequence[Sample]) -> list[Sample]:
    return [sample for sample in known if not sample.is_in_doubt]


def _validate(
    work: Work, model: Model, known: Sequence[Sample], against: Model | None = None
) -> Validation:
    if not model.runtime.kind.uses_lab_values:
        raise InputError(
            "kind_has_no_lab_values",
            "an {kind} model has no lab values; read its report",
            kind=model.card["kind"],
        )
    if not (own := [it for it in known if not it.values.keys().isdisjoint(model.targets)]):
        raise InputError("no_lab_values_yet", "there are no lab values for it yet")
    spectra, lab = samples.spectra_of(work, own), samples.lab_of(own, model)
    # The findings hold all that the notes would say.
    with addressing(Audience(questions.spell)):
        options = work.options(questions.SAME_BASIS)
        return nirmill.validate(model, spectra, lab=lab, against=against, **options)


def _chart(finding: Finding) -> Chart:
    check = finding.check
    figures = (check.expected, check.rmsep, check.bias, check.sep)
    errors, left_out = (finding.nir - finding.lab).tolist(), int(finding.is_left_out.sum())
    advice, samples = finding.advice, finding.samples
    return Chart(finding.target, *advice, *figures, samples, errors, finding.alarms, left_out)
