"""A manager's list of accounts and tokens, and the forms that change them."""

from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, Response

from nirmill_agent.hub.accounts.directory import LOCAL, Directory, describe, require_known_sites
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.documents import sites
from nirmill_agent.hub.store.people.accounts import ROLES
from nirmill_agent.hub.web.display.language import _
from nirmill_agent.hub.web.framework.rendering import Context, render
from nirmill_agent.hub.web.framework.routes import Routes, text_of
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.people.own_account import new_password
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

routes = Routes()


@routes.page("/users", "users", role="manager", menu=lambda: _("Manage"))
def users(visit: Visit, view: View) -> Context:
    return {"accounts": _directory(visit).listed(), "roles": ROLES, "sites": sites.names(view)}


@routes.form("/users/add", role="manager", back="/users")
def add(visit: Visit, form: FormData) -> str:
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
def remove(visit: Visit, form: FormData) -> str:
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
