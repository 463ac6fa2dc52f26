"""What the calibration pages share: their address, their uploads, and starting a job."""

import shlex
from collections.abc import Mapping
from functools import partial

import msgspec
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, RedirectResponse, Response

from nirmill_agent.hub.calibrations import fleet, questions, standing
from nirmill_agent.hub.calibrations.standing import Standing
from nirmill_agent.hub.jobs.runner import missing_extra
from nirmill_agent.hub.store.calibrations import files
from nirmill_agent.hub.store.calibrations.jobs import Kind, Request, Upload
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.web.display.stations import editor_url
from nirmill_agent.hub.web.display.text import path
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.model.rating import USES
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

HOME = "/calibrations/{site}/{place}"
MAX_LAB_MIB = 20
MAX_UPLOAD_MIB = 256
# A form takes 1,000 files, and one may be the lab's.
MAX_FILES = 999
#: With room for the form's own fields.
MAX_FORM_BYTES = (MAX_UPLOAD_MIB + MAX_LAB_MIB + 1) << 20


def addressed_place(visit: Visit) -> Place:
    try:
        return Place.parse(visit.params.get("site", ""), visit.params.get("place", ""))
    except InputError:
        raise HTTPException(
            404, Problem("no_such_calibration", "There is no such calibration.")
        ) from None


def url_of(place: Place, *levels: object) -> str:
    return path("calibrations", place.site, place.key, *levels)


def context_of(visit: Visit, view: View) -> Context:
    place = addressed_place(visit)
    return {
        "place": place,
        "it": standing.of(view, place),
        "home": url_of(place),
        "editor": editor_url(*place[:3]),
        "manages": visit.account.may("manager"),
        "lack": missing_extra(),
        "can_sign": visit.services.setup.key is not None,
        "command": partial(_command, visit, place),
        "questions": questions,
        "uses": USES,
        "limits": {"lab": MAX_LAB_MIB, "upload": MAX_UPLOAD_MIB, "files": MAX_FILES},
    }


def _command(visit: Visit, place: Place, *words: str) -> str:
    """The command for the computer that has the signing key, if the hub has none."""
    where = ["--to", f"{place.site}/{place.station}", "--product", place.product]
    broker = ["--mqtt", visit.services.setup.broker.url]
    return shlex.join(["nirmill", *words, *where, "--slot", place.slot, *broker])


def present(visit: Visit, view: View) -> Standing:
    """How the calibration in the address stands on its station."""
    return standing.of(view, addressed_place(visit))


def request_of(visit: Visit, kind: Kind, form: Mapping[str, object]) -> Request:
    answers = questions.checked(kind, form)
    with visit.reading() as view:
        it = present(visit, view)
        peers = fleet.peers(view, it)
    return Request(it.active, it.instrument, it.harvest, answers=answers, peers=peers)


def start(visit: Visit, kind: Kind, request: Request, **changes: object) -> Response:
    """Start a job, and lead to its page."""
    place, request = addressed_place(visit), msgspec.structs.replace(request, **changes)
    job_id = visit.services.runner.start(place, kind, request, visit.account.name)
    return RedirectResponse(url_of(place, "jobs", job_id), 303)


def report_page(view: View, digest: str, may_run_scripts: bool = False) -> Response:
    """Send a stored report. It quotes users' files, so it gets a sandbox of its own.

    Without allow-same-origin, a script there has neither the visitor's session nor the hub's pages.
    The page of plots further limits scripts to its own, by their hash.
    """
    sandbox = "sandbox allow-scripts; script-src 'unsafe-inline'" if may_run_scripts else "sandbox"
    policy = (
        f"{sandbox}; default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return HTMLResponse(files.load(view, digest), headers={"Content-Security-Policy": policy})


def chosen_files(form: FormData, field: str, most_mib: int) -> list[UploadFile]:
    chosen = [it for it in form.getlist(field) if isinstance(it, UploadFile) and it.filename]
    if (size := sum(file.size or 0 for file in chosen)) > most_mib << 20:
        raise InputError(
            "upload_too_large",
            "the upload has {size_mib:.0f} MiB; the limit is {most_mib} MiB",
            size_mib=size / 2**20,
            most_mib=most_mib,
        )
    if empty := [file.filename for file in chosen if not file.size]:
        raise InputError("upload_empty", "{name}: the file is empty", name=empty[0])
    return chosen


def kept_files(visit: Visit, form: FormData, field: str, most_mib: int) -> list[Upload]:
    if lack := missing_extra():
        raise InputError(lack)
    return [
        Upload(file.filename or "", files.keep(visit.services.store, file.file.read()))
        for file in chosen_files(form, field, most_mib)
    ]
