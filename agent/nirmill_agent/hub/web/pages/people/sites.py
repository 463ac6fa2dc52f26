"""Each site's name, address, logo and language for certificates, and its shifts for summaries."""

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.responses import Response

from nirmill_agent.codes import plain_text
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.documents import sites
from nirmill_agent.hub.store.people import audit
from nirmill_agent.hub.web.display.shifts import parse_shifts
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes, text_of
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem
from nirmill_drivers.text import tidied

routes = Routes()

_MAX_LOGO_BYTES = 1 << 20
# A photograph that is picked by mistake still gets the message that names the limit.
_MAX_FORM_BYTES = 32 << 20
_MAX_LINE_LENGTH = 120
_IMAGE_SIGNATURES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg"}


@routes.page("/sites", "sites", role="manager")
def site_list(visit: Visit, view: View) -> Context:
    every = [sites.settings_of(view, name) for name in sites.names(view)]
    return {"sites": every, "language_names": visit.services.languages.names}


@routes.form("/sites/{site}", role="manager", back="/sites", max_bytes=_MAX_FORM_BYTES)
def save(visit: Visit, form: FormData) -> str:
    site = visit.params["site"]
    with visit.reading() as view:
        if site not in sites.names(view):
            raise HTTPException(
                404, Problem("site_unknown", "No station of this site has reported.")
            )
        settings = sites.settings_of(view, site)
    language = text_of(form, "language")
    settings = settings._replace(
        language=language if language in visit.services.languages.names else settings.language,
        mill=_line(form, "mill") or site,
        address=_line(form, "address"),
        shifts=" ".join(f"{start:%H:%M}" for start in parse_shifts(text_of(form, "shifts"))),
        logo=None if "no_logo" in form else settings.logo,
    )
    logo = _logo(form)
    with visit.services.store.writing() as connection:
        if logo:
            settings = settings._replace(logo=sites.add_logo(connection, site, logo))
        sites.save(connection, settings)
        detail = f"{settings.mill}; shifts {settings.shifts}; language {settings.language}"
        detail += "; new logo" if logo else ""
        audit.record(connection, visit.account.name, "changed site", detail, site)
    return f"Saved {site}"


@routes.answer("/logos/{site}/{digest}", role="viewer")
async def logo(visit: Visit) -> Response:
    def load() -> sites.Logo | None:
        with visit.reading() as view:
            return sites.logo_of(view, visit.params["site"], visit.params["digest"])

    if found := await run_in_threadpool(load):
        return Response(found.image, media_type=found.media_type)
    raise HTTPException(404, Problem("no_such_logo", "There is no such logo."))


def _line(form: FormData, name: str) -> str:
    text = tidied(text_of(form, name))
    return text and plain_text(text, f"the {name} line", _MAX_LINE_LENGTH)


def _logo(form: FormData) -> sites.Logo | None:
    upload = form.get("logo")
    if not (isinstance(upload, UploadFile) and upload.size):
        return None
    if upload.size > _MAX_LOGO_BYTES:
        raise InputError(
            "logo_too_large",
            "the logo has {size_mib:.1f} MiB; save it with at most 1 MiB",
            size_mib=upload.size / 2**20,
        )
    image = upload.file.read()
    for signature, media_type in _IMAGE_SIGNATURES.items():
        if image.startswith(signature):
            return sites.Logo(media_type, image)
    raise InputError("logo_not_an_image", "the logo must be a PNG or JPEG file")
