"""Starts jobs, shows how they go, cancels them, and tries them again with answers."""

from contextlib import suppress
from typing import cast

from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.responses import Response

from nirmill_agent.hub.calibrations import first_model, fleet
from nirmill_agent.hub.store.calibrations import jobs, models
from nirmill_agent.hub.store.calibrations.jobs import Job, Kind, Outcome
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit, or_404
from nirmill_agent.hub.web.pages.calibrations import common, ring
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

routes = Routes()

_JOB = f"{common.HOME}/jobs/{{job}}"
_TRAIN = f"{common.HOME}/train"
_WITHOUT_FILES = ("select", "check", "adjust", "ring", "explore", "fetch")
_NO_JOB = Problem("no_such_job", "There is no such job.")


@routes.form(f"{common.HOME}/start/{{kind}}", role="manager", back=common.HOME)
def start(visit: Visit, form: FormData) -> Response:
    if (kind := cast(Kind, visit.params["kind"])) not in _WITHOUT_FILES:
        raise HTTPException(404, _NO_JOB)
    request = common.request_of(visit, kind, form)
    is_first = kind == "select" and visit.read(common.present).collects
    if request.active is None and not (is_first or kind == "explore"):
        raise InputError("no_active_model", "no station runs a model for this calibration")
    return common.start(visit, kind, request)


@routes.page(_TRAIN, "calibration_train", role="manager")
def calibration_train_page(visit: Visit, view: View) -> Context:
    context = common.context_of(visit, view)
    return context | {
        "record": models.load(view, context["place"], context["it"].active),
        "recipe": _recipe(visit, view),
        "samples": fleet.count_samples(view, context["it"]),
        "asked": ", ".join(first_model.trainable(view, context["place"])),
    }


@routes.form(_TRAIN, role="manager", back=_TRAIN, max_bytes=common.MAX_FORM_BYTES)
def train(visit: Visit, form: FormData) -> Response:
    request = common.request_of(visit, "train", form)
    labs = common.kept_files(visit, form, "lab", common.MAX_LAB_MIB)
    scans = common.kept_files(visit, form, "scans", common.MAX_UPLOAD_MIB)
    recipe = visit.read(_recipe) if "earlier_files" in form else None
    if recipe and recipe.lab and labs:
        raise InputError(
            "second_lab_file",
            "the earlier files come with {name}, and a training takes one lab file; "
            "put all values in one, and upload it with all the scans",
            name=recipe.lab.name,
        )
    if recipe:
        scans, labs = [*recipe.scans, *scans], [recipe.lab] if recipe.lab else labs
    scans = list({upload.digest: upload for upload in scans}.values())
    return common.start(visit, "train", request, scans=scans, lab=next(iter(labs), None))


@routes.page(_JOB, "calibration_job", role="viewer", live=True)
def calibration_job_page(visit: Visit, view: View) -> Context:
    context, job = common.context_of(visit, view), _job(visit, view)
    place, is_done = job.place, job.state == "done"
    shows_check = is_done and job.kind in ("lab", "check") and job.request.active
    return context | {
        "job": job,
        "ring": ring.rows_of([job]),
        "made": models.load(view, place, job.outcome.model) if is_done else None,
        "review": shows_check and models.review_of(view, place, job.request.active or ""),
    }


@routes.answer(f"{_JOB}/plots", role="viewer")
def plots(visit: Visit) -> Response:
    with visit.reading() as view, suppress(InputError):
        if digest := _job(visit, view).outcome.report:
            return common.report_page(view, digest, may_run_scripts=True)
    raise HTTPException(
        404, Problem("no_plots", "The hub has no plots of this job; explore the scans again.")
    )


@routes.form(f"{_JOB}/cancel", role="manager", back=_JOB)
def cancel(visit: Visit, _form: FormData) -> str:
    job = visit.read(_job)
    if job.kind in jobs.SWITCHES:
        raise InputError(
            "switch_under_way", "a station cannot be stopped halfway; wait, and then roll back"
        )
    with visit.writing() as connection:
        outcome = Outcome(f"Cancelled by {visit.account.name}")
        if not jobs.finish(connection, job.id, "cancelled", outcome):
            raise InputError("job_ended_already", "the job had ended already")
        detail = f"{job.place.title}: job {job.id}"
        visit.audit(connection, f"cancelled {job.kind}", detail, job.place.site)
    return "Cancelled"


@routes.form(f"{_JOB}/again", role="manager", back=_JOB)
def again(visit: Visit, form: FormData) -> Response:
    """Repeat a job with the files that it has, and with the form's answers or agreement."""
    job = visit.read(_job)
    if job.is_live or job.state in ("queued", "done"):
        raise InputError("no_second_try", "this job needs no second try")
    if job.kind in jobs.SWITCHES:
        # Agreement holds only for the model that the station had when it asked.
        agreed = job.outcome.asks if job.state == "asks" else []
        return common.start(visit, job.kind, job.request, agreed=[*job.request.agreed, *agreed])
    old, new = job.request, common.request_of(visit, job.kind, form)
    return common.start(visit, job.kind, new, model=old.model, scans=old.scans, lab=old.lab)


def _job(visit: Visit, view: View) -> Job:
    return or_404(jobs.load(view, common.addressed_place(visit), visit.number("job")), _NO_JOB)


def _recipe(visit: Visit, view: View) -> models.Recipe | None:
    """How the station's model was trained, or the newest model where no station has one."""
    own = common.present(visit, view)
    records = models.newest(view, own.place)
    recipes = (it.facts.recipe for it in records if own.active in (None, it.id))
    return next((recipe for recipe in recipes if recipe and recipe.scans), None)
