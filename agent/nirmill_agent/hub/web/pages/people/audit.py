"""The audit log, newest first."""

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.people import audit
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit

routes = Routes()

_PAGE_SIZE = 100


@routes.page("/audit", "audit", role="manager")
def audit_log(visit: Visit, view: View) -> Context:
    older_than = visit.number("older_than") if "older_than" in visit.params else None
    words = visit.params.get("q", "")
    entries = audit.newest(view, older_than, _PAGE_SIZE + 1, words)
    return {"entries": entries[:_PAGE_SIZE], "has_more": len(entries) > _PAGE_SIZE, "words": words}
