"""The tabs of Manage: accounts and tokens, sites, failed deliveries and the audit log."""

from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, Response

from nirmill_agent.codes import plain_text
from nirmill_agent.hub.accounts.directory import LOCAL, Directory, describe, require_known_sites
from nirmill_agent.hub.store import audit, outbox, sites
from nirmill_agent.hub.store.accounts import ROLES
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.web.display.language import _
from nirmill_agent.hub.web.display.shifts import parse_shifts
from nirmill_agent.hub.web.framework.rendering import Context, render
from nirmill_agent.hub.web.framework.routes import Routes, text_of
from nirmill_agent.hub.web.framework.visit import Visit, or_404
from nirmill_agent.hub.web.pages.own_account import new_password
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem
from nirmill_drivers.text import counted, tidied

routes = Routes()

_MAX_LOGO_BYTES = 1 << 20
# A photograph that is picked by mistake still gets the message that names the limit.
_MAX_LOGO_FORM_BYTES = 32 << 20
_MAX_LINE_LENGTH = 120
_IMAGE_SIGNATURES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg"}
_MOST_SHOWN = 100


@routes.page("/users", "users", role="manager", menu=lambda: _("Manage"))
def users(visit: Visit, view: View) -> Context:
    return {"accounts": _directory(visit).listed(), "roles": ROLES, "sites": sites.names(view)}


@routes.form("/users/add", role="manager", back="/users")
def add_person(visit: Visit, form: FormData) -> str:
    role, limited_to = _rights(visit, form)
    if visit.account == LOCAL and (role != "manager" or limited_to):
        raise InputError(
            "first_account",
            "the first account must be a manager of all sites, who can add the others",
        )
    name, password = text_of(form, "name"), new_password(form)
    return f"Added {describe(_directory(visit).add_person(name, role, limited_to, password))}"


@routes.form("/users/token", role="manager", back="/users")
def add_token(visit: Visit, form: FormData) -> Response:
    if visit.account == LOCAL:
        raise InputError(
            "first_token", "a token closes the hub, also to you; add a manager's account first"
        )
    name, (role, limited_to) = text_of(form, "name"), _rights(visit, form)
    token = _directory(visit).add_token(name, role, limited_to)
    # The browser's own origin, which the guard has checked, is right behind a proxy too.
    address = f"{visit.request.headers['origin']}/display?token={token}"
    context = {"name": name, "token": token, "display": address if role == "viewer" else None}
    return HTMLResponse(render("token", context))


@routes.form("/users/rights", role="manager", back="/users")
def set_rights(visit: Visit, form: FormData) -> str:
    account = _directory(visit).set_rights(text_of(form, "name"), *_rights(visit, form))
    return f"Changed {describe(account)}"


@routes.form("/users/password", role="manager", back="/users")
def set_password(visit: Visit, form: FormData) -> str:
    name = text_of(form, "name")
    _directory(visit).set_password(name, text_of(form, "password"))
    return f"Set a new password for {name}, and ended that account's sessions"


@routes.form("/users/remove", role="manager", back="/users")
def remove_account(visit: Visit, form: FormData) -> str:
    _directory(visit).remove(text_of(form, "name"))
    return f"Removed {text_of(form, 'name')}"


def _directory(visit: Visit) -> Directory:
    # A token that leaks must not be able to make accounts that outlive its removal.
    if visit.account.kind == "token":
        raise HTTPException(
            403,
            Problem(
                "token_manages_nothing", "A token cannot manage accounts. Sign in as a manager."
            ),
        )
    return Directory(visit.services.store, visit.account)


def _rights(visit: Visit, form: FormData) -> tuple[str, list[str]]:
    chosen = text_of(form, "sites").replace(",", " ").split()
    if "new_site" not in form:
        with visit.reading() as view:
            require_known_sites(view, filter(visit.account.sees, chosen))
    return text_of(form, "role"), chosen


@routes.page("/sites", "sites", role="manager")
def site_list(visit: Visit, view: View) -> Context:
    every = [sites.settings_of(view, name) for name in sites.names(view)]
    return {"sites": every, "language_names": visit.services.languages.names}


@routes.form("/sites/{site}", role="manager", back="/sites", max_bytes=_MAX_LOGO_FORM_BYTES)
def save_site(visit: Visit, form: FormData) -> str:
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
        mill=_letterhead_line(form, "mill") or site,
        address=_letterhead_line(form, "address"),
        shifts=" ".join(f"{start:%H:%M}" for start in parse_shifts(text_of(form, "shifts"))),
        logo=None if "no_logo" in form else settings.logo,
    )
    logo = _uploaded_logo(form)
    with visit.writing() as connection:
        if logo:
            settings = settings._replace(logo=sites.add_logo(connection, site, logo))
        sites.save(connection, settings)
        detail = f"{settings.mill}; shifts {settings.shifts}; language {settings.language}"
        detail += "; new logo" if logo else ""
        visit.audit(connection, "changed site", detail, site)
    return f"Saved {site}"


@routes.answer("/logos/{site}/{digest}", role="viewer")
def logo(visit: Visit) -> Response:
    with visit.reading() as view:
        found = sites.logo_of(view, visit.params["site"], visit.params["digest"])
    found = or_404(found, Problem("no_such_logo", "There is no such logo."))
    return Response(found.image, media_type=found.media_type)


def _letterhead_line(form: FormData, name: str) -> str:
    text = tidied(text_of(form, name))
    return text and plain_text(text, f"the {name} line", _MAX_LINE_LENGTH)


def _uploaded_logo(form: FormData) -> sites.Logo | None:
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


@routes.page("/deliveries", "deliveries", role="manager", live=True)
def deliveries(_visit: Visit, view: View) -> Context:
    letters = outbox.failed(view, _MOST_SHOWN + 1)
    return {"letters": letters[:_MOST_SHOWN], "has_more": len(letters) > _MOST_SHOWN}


@routes.form("/deliveries/again", role="manager", back="/deliveries")
def send_again(visit: Visit, _form: FormData) -> str:
    return f"Sending {_change_letters(visit, 'sent again')} again"


@routes.form("/deliveries/discard", role="manager", back="/deliveries")
def discard(visit: Visit, _form: FormData) -> str:
    return f"Discarded {_change_letters(visit, 'discarded')}"


def _change_letters(visit: Visit, action: str) -> str:
    """Act on the message in the address, or else on all that have failed."""
    only = visit.number("id") if "id" in visit.params else None
    change = outbox.discard if action == "discarded" else outbox.send_again
    with visit.writing() as connection:
        if not (letters := change(View(connection, visit.account.sites), only)):
            raise InputError("not_undelivered", "no such message has failed")
        for letter in letters:
            detail = f"{letter.outlet}: {letter.subject}"
            visit.audit(connection, action, detail, letter.site)
    return counted(len(letters), "message")


@routes.page("/audit", "audit", role="manager")
def audit_log(visit: Visit, view: View) -> Context:
    older_than = visit.number("older_than") if "older_than" in visit.params else None
    words = visit.params.get("q", "")
    entries = audit.newest(view, older_than, _MOST_SHOWN + 1, words)
    return {
        "entries": entries[:_MOST_SHOWN],
        "has_more": len(entries) > _MOST_SHOWN,
        "words": words,
    }
