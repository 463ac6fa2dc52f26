"""Where people change their own password."""

from starlette.datastructures import FormData

from nirmill_agent.hub.accounts.directory import Directory
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes, text_of
from nirmill_agent.hub.web.framework.visit import SESSION_KEY, Visit
from nirmill_drivers.errors import InputError

routes = Routes()


@routes.page("/account", "account", role="viewer")
def own_account(_visit: Visit, _view: View) -> Context:
    return {}


@routes.form("/account/password", role="viewer", back="/account")
def change_password(visit: Visit, form: FormData) -> str:
    sessions, name = visit.services.sessions, visit.account.name
    if visit.account.kind != "person":
        raise InputError("not_a_person", "only a person's account has a password of its own")
    if not sessions.is_password(name, text_of(form, "present")):
        # Signing in again is slowed, so a browser that was left open is no place to guess.
        sessions.sign_out(visit.request.session.pop(SESSION_KEY, ""))
        raise InputError("wrong_password", "your present password was wrong")
    password = text_of(form, "password")
    Directory(visit.services.store, visit.account).set_password(name, password)
    visit.request.session[SESSION_KEY] = sessions.sign_in(name, password)
    return "Your password is changed, and your other sessions have ended"
