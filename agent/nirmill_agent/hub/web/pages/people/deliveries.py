"""The alerts and webhooks that have not arrived, and sending them again."""

from starlette.datastructures import FormData

from nirmill_agent.hub.store import outbox
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.people import audit
from nirmill_agent.hub.web.display.text import counted
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_drivers.errors import InputError

routes = Routes()

_MOST_SHOWN = 100


@routes.page("/deliveries", "deliveries", role="manager", live=True)
def deliveries(_visit: Visit, view: View) -> Context:
    letters = outbox.failed(view, _MOST_SHOWN + 1)
    return {"letters": letters[:_MOST_SHOWN], "has_more": len(letters) > _MOST_SHOWN}


@routes.form("/deliveries/again", role="manager", back="/deliveries")
def send_again(visit: Visit, _form: FormData) -> str:
    return f"Sending {_change(visit, 'sent again')} again"


@routes.form("/deliveries/discard", role="manager", back="/deliveries")
def discard(visit: Visit, _form: FormData) -> str:
    return f"Discarded {_change(visit, 'discarded')}"


def _change(visit: Visit, action: str) -> str:
    """Act on the message in the address, or else on all that have failed."""
    only = visit.number("id") if "id" in visit.params else None
    change = outbox.discard if action == "discarded" else outbox.send_again
    with visit.services.store.writing() as connection:
        if not (letters := change(View(connection, visit.account.sites), only)):
            raise InputError("not_undelivered", "no such message has failed")
        for letter in letters:
            detail = f"{letter.outlet}: {letter.subject}"
            audit.record(connection, visit.account.name, action, detail, letter.site)
    return counted(len(letters), "message")
