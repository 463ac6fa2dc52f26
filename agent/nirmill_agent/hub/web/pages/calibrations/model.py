"""A model's record: its lineage, comparison and reports; approving, pushing and rolling back."""

from collections.abc import Sequence

from starlette.datastructures import FormData
from starlette.responses import RedirectResponse, Response

from nirmill_agent.hub.calibrations import fleet
from nirmill_agent.hub.store.calibrations import files, jobs, models
from nirmill_agent.hub.store.calibrations.models import Record, facts_of
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit, or_404
from nirmill_agent.hub.web.pages.calibrations import common, ring
from nirmill_agent.model.isolated import card_if_sound
from nirmill_agent.model.runtime import model_id
from nirmill_agent.protocol.wire import timestamp
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem
from nirmill_drivers.text import counted

routes = Routes()

_MODEL = f"{common.HOME}/models/{{model}}"


@routes.page(_MODEL, "calibration_model", role="viewer", live=True)
def calibration_model_page(visit: Visit, view: View) -> Context:
    context, record = common.context_of(visit, view), _record(visit, view)
    place, made_by = context["place"], record.facts.job
    job = jobs.load(view, place, made_by) if made_by else None
    return context | {
        "record": record,
        "doubt": _doubt(record, context["it"].active),
        "lineage": _lineage(record, {it.id: it for it in models.newest(view, place)}),
        "members": fleet.members(view, context["it"], record),
        "review": models.review_of(view, place, record.id),
        "job": job,
        "ring": ring.rows_of([job] if job else []),
    }


@routes.answer(f"{_MODEL}/file", role="manager")
def model_file(visit: Visit) -> Response:
    with visit.reading() as view:
        record = _record(visit, view)
        content = files.load(view, record.facts.digest)
    headers = {"Content-Disposition": f'attachment; filename="{record.id}.onnx"'}
    return Response(content, headers=headers, media_type="application/octet-stream")


@routes.answer(f"{_MODEL}/reports/{{which}}", role="viewer")
def report(visit: Visit) -> Response:
    with visit.reading() as view:
        record = _record(visit, view)
        review = models.review_of(view, common.addressed_place(visit), record.id)
        digests = {"training": record.facts.report, "check": review.report if review else None}
        missing = Problem("no_such_report", "This model has no such report.")
        return common.report_page(view, or_404(digests.get(visit.params["which"]), missing))


@routes.form(
    f"{common.HOME}/models", role="manager", back=common.HOME, max_bytes=common.MAX_FORM_BYTES
)
def upload(visit: Visit, form: FormData) -> Response:
    if not (chosen := common.chosen_files(form, "model", common.MAX_UPLOAD_MIB)):
        raise InputError("no_model_file", "choose a model's .onnx file")
    place, store, by = common.addressed_place(visit), visit.services.store, visit.account.name
    card = card_if_sound(content := chosen[0].file.read(), chosen[0].filename or "the file")
    model, facts = model_id(content), facts_of(store, content, card, "uploaded", by)
    with store.writing() as connection:
        models.add(connection, place, model, facts)
        visit.audit(connection, "uploaded model", f"{place.title}: {model}", place.site)
    return RedirectResponse(common.url_of(place, "models", model), 303)


@routes.form(f"{_MODEL}/compare", role="manager", back=_MODEL)
def compare(visit: Visit, form: FormData) -> Response:
    record = visit.read(_record)
    request = common.request_of(visit, "compare", form)
    if request.active in (None, record.id):
        raise InputError(
            "nothing_to_compare", "the station runs no other model to compare this one with"
        )
    return common.start(visit, "compare", request, model=record.id)


@routes.form(f"{_MODEL}/approve", role="manager", back=_MODEL)
def approve(visit: Visit, form: FormData) -> str | Response:
    record, own = visit.read(_record), visit.read(common.present)
    if record.approval and record.is_approved:
        raise InputError("approved_already", "{by} has approved it already", by=record.approval.by)
    doubt = _doubt(record, own.active)
    if doubt and "even_so" not in form:
        raise InputError(
            "approval_in_doubt", "{doubt}; tick the box to approve it even so", doubt=doubt
        )
    with visit.writing() as connection:
        approval = models.Approval(timestamp(), visit.account.name)
        models.note(connection, own.place, record.id, approval)
        detail = f"{own.place.title}: {record.id}" + (f", although {doubt}" if doubt else "")
        visit.audit(connection, "approved model", detail, own.place.site)
    if own.collects and visit.services.setup.key:
        return _switch(visit, record)
    sent = 0 if "only" in form else _send_to_all(visit)
    sending = f", and sent it to {counted(sent, 'station')}" if sent else ""
    return f"Approved model {record.id}{sending}"


@routes.form(f"{_MODEL}/push-all", role="manager", back=_MODEL)
def push_all(visit: Visit, form: FormData) -> str:
    """``agreed`` has the jobs whose questions the page showed."""
    if not (sent := _send_to_all(visit, form.getlist("agreed"))):
        raise InputError("nothing_to_send", "no station that it serves is without it")
    return f"Sent it to {counted(sent, 'station')}"


def _send_to_all(visit: Visit, agreed: Sequence[object] = ()) -> int:
    with visit.reading() as view:
        record, own = _approved_record(visit, view), common.present(visit, view)
        members = fleet.members(view, own, record)
    if visit.services.setup.key is None or not any(it.is_served for it in members[1:]):
        return 0
    due = [it for it in members if it.is_due and (not it.asks or str(it.asks.id) in agreed)]
    with visit.writing() as connection:
        for member in due:
            fleet.send(connection, record, own.place, member, visit.account.name)
            place, terms = member.it.place, ", and agreed to what it asked" if member.asks else ""
            visit.audit(
                connection, "started push", f"{place.title}: {record.id}{terms}", place.site
            )
    visit.services.runner.has_queued.set()
    return len(due)


@routes.form(f"{_MODEL}/reject", role="manager", back=_MODEL)
def reject(visit: Visit, _form: FormData) -> str:
    with visit.reading() as view:
        record, own = _record(visit, view), common.present(visit, view)
        members = fleet.members(view, own, record)
    if record.id == own.active:
        raise InputError("model_in_use", "the station runs this model; roll back first")
    place, by = own.place, visit.account.name
    with visit.writing() as connection:
        models.note(connection, place, record.id, models.Approval(timestamp(), by, True))
        visit.audit(connection, "rejected model", f"{place.title}: {record.id}", place.site)
        for member in members:
            if member.push and member.push.state == "queued":
                jobs.cancel_queued(connection, member.it.place, f"The model was rejected by {by}")
    return f"Rejected model {record.id}"


@routes.form(f"{_MODEL}/push", role="manager", back=_MODEL)
def push(visit: Visit, _form: FormData) -> Response:
    return _switch(visit, visit.read(_approved_record))


@routes.form(f"{common.HOME}/rollback", role="manager", back=common.HOME)
def rollback(visit: Visit, _form: FormData) -> Response:
    return _switch(visit, None)


def _switch(visit: Visit, record: Record | None) -> Response:
    """Push this model, or without one roll back.

    The address names the ``active`` model that the page showed, so that a second click cannot go
    back twice.
    """
    if visit.services.setup.key is None:
        raise InputError(
            "use_push_command", "this hub has no key to sign with; use the command on the page"
        )
    own = visit.read(common.present)
    is_first_model = own.collects and record is not None
    if not is_first_model and (own.active is None or visit.params.get("active") != own.active):
        raise InputError(
            "model_page_outdated", "the station's model has changed; look at this page again"
        )
    if record is None:
        return common.start(visit, "rollback", jobs.Request(own.active))
    agreed = record.facts.implied_agreement(own.active)
    return common.start(visit, "push", jobs.Request(own.active, model=record.id, agreed=agreed))


def _record(visit: Visit, view: View) -> Record:
    record = models.load(view, common.addressed_place(visit), visit.params.get("model"))
    return or_404(record, Problem("no_such_model", "The hub has no such model here."))


def _approved_record(visit: Visit, view: View) -> Record:
    if not (record := _record(visit, view)).is_approved:
        raise InputError("not_approved", "approve the model first")
    return record


def _doubt(record: Record, active: str | None) -> str | None:
    """Say why the model is not known to be as good as the station's."""
    comparison = record.comparison
    # A ring test changes only the instruments that it found wrong, and needs no lab.
    is_ring_tested = record.facts.origin == "ring tested" and record.facts.parent == active
    if active in (None, record.id) or is_ring_tested:
        return None
    if not (comparison and comparison.against == active and comparison.contests):
        return "it has not been compared with the station's model on samples that neither has seen"
    worse = [it.target for it in comparison.contests if it.is_doubtful]
    return f"its error is larger for {', '.join(worse)}" if worse else None


def _lineage(record: Record, known: dict[str, Record]) -> list[Record]:
    """The models that it descends from, the nearest first."""
    line = [known.pop(record.id)]
    while parent := known.pop(line[-1].facts.parent or "", None):
        line.append(parent)
    return line[1:]
