"""Where people change their own password."""

from functools import partial

from anyio import from_thread
from starlette.datastructures import FormData

from nirmill_agent.codes import fold
from nirmill_agent.hub.accounts.directory import Directory
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.web.display.language import _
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
    password = new_password(form)
    # Slowed as at signing in, or anyone could guess it in a browser that was left open.
    is_known = from_thread.run(
        visit.services.throttle.attempt,
        "own account",
        fold(name),
        partial(sessions.is_password, name, text_of(form, "present")),
        partial(sessions.note_guessing, name, "the account's own page"),
    )
    if not is_known:
        raise InputError("wrong_password", "your present password was wrong; nothing was changed")
    Directory(visit.services.store, visit.account).set_password(name, password)
    visit.request.session[SESSION_KEY] = sessions.sign_in(name, password)
    return _("Your password is changed, and your other sessions have ended")


def new_password(form: FormData) -> str:
    """A form asks for it twice if nobody else could reset a mistyped one."""
    if form.get("again", password := text_of(form, "password")) != password:
        raise InputError("passwords_differ", "the two passwords differ; nothing was changed")
    return password
