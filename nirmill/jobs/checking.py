"""Sets models against the lab values that the hub keeps."""

from collections.abc import Sequence

import nirmill
from nirmill.api.maintenance.validation import Validation
from nirmill.api.models import Model
from nirmill.jobs import samples
from nirmill.jobs.samples import Sample
from nirmill.jobs.work import Work
from nirmill_agent.hub.calibrations import questions
from nirmill_agent.hub.store.calibrations.jobs import Outcome
from nirmill_agent.hub.store.calibrations.models import Chart, Comparison, Contest, Review
from nirmill_agent.protocol.wire import timestamp
from nirmill_drivers.audience import Audience, addressing
from nirmill_drivers.errors import InputError
from nirmill_training.maintenance.checks import ALPHA, difference_p
from nirmill_training.maintenance.review import Finding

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
    try:
        found = _validate(work, model, known[-_NEWEST_SAMPLES:])
    except InputError as error:
        work.note_on(model, Review(timestamp(), remark=_remark(error)))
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
        findings = [it for it in _validate(work, old, known, new).findings if not it.instrument]
    except InputError as error:
        comparison.remark = _remark(error)
    else:
        newer = {it.target: it for it in findings if it.model is new.runtime}
        older = (it for it in findings if it.model is old.runtime)
        comparison.contests = [_contest(it, newer[it.target]) for it in older]
    work.note_on(new, comparison)


def unseen_by(work: Work, model: Model, known: Sequence[Sample]) -> list[Sample]:
    try:
        labels = {it for found in _validate(work, model, known).findings for it in found.samples}
    except InputError:
        return []
    return [sample for sample in known if sample.label in labels]


def _validate(
    work: Work, model: Model, known: Sequence[Sample], against: Model | None = None
) -> Validation:
    if not model.runtime.kind.uses_lab_values:
        raise InputError(f"an {model.card['kind']} model has no lab values; read its report")
    if not (fitting := samples.on_terms_of(model, known)):
        raise InputError("there are no lab values for it yet")
    table = samples.table_of(work, fitting)
    # The findings hold all that the notes would say.
    with addressing(Audience(questions.spell)):
        options = work.options(questions.SAME_BASIS)
        return nirmill.validate(model, table, against=against, **options)


def _remark(error: InputError) -> str:
    text = str(error).removeprefix("the stored scans: ")
    if text.startswith("no scan is left"):
        return "every sample with lab values has been learnt from; send new ones to the lab"
    return text


def _chart(finding: Finding) -> Chart:
    check = finding.check
    figures = (check.expected, check.rmsep, check.bias, check.sep)
    errors = (finding.nir - finding.lab).tolist()
    return Chart(finding.target, *finding.advice, *figures, finding.samples, errors, finding.alarms)


def _contest(old: Finding, new: Finding) -> Contest:
    figures = (old.check.rmsep, new.check.rmsep, old.check.bias, new.check.bias)
    if difference_p(old.nir - old.lab, new.nir - new.lab) >= ALPHA:
        return Contest(old.target, old.check.n, *figures, "unclear")
    is_better = new.check.rmsep < old.check.rmsep
    return Contest(old.target, old.check.n, *figures, "better" if is_better else "worse")
