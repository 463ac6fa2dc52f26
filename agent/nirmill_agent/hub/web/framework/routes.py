"""How a page declares its addresses.

A module makes one `Routes`, decorates its functions, and is listed in `pages.MODULES`. Each address
must name a role. A function runs only for an account with that role, which may see the ``site`` in
its address if there is one, and it reads through `Visit.reading`, which leaves out other sites.
"""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from nirmill_agent.hub.store.accounts import Role
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.web.display.text import path, said, sentence
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.visit import Visit, services_of
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

PageFunction: TypeAlias = Callable[[Visit, View], Context]
FormFunction: TypeAlias = Callable[[Visit, FormData], str | Response]
Handler: TypeAlias = Callable[[Visit], Response | Awaitable[Response]]

#: Where the session holds what became of a form, until a page has shown it.
OUTCOME = "outcome"
MAX_FORM_BYTES = 16 << 10
#: A typed number. 1,250 is refused, since it could mean 1250 or 1.25. The browser checks this
#: pattern too, so that a refused form keeps what was typed.
NUMBER = r"(?!\s*-?[1-9]\d{0,2},\d{3}\s*$)\s*-?\d{0,9}[.,]?\d{1,18}\s*"
_MAX_OUTCOME_LENGTH = 300


class Page(NamedTuple):
    path: str
    template: str
    role: Role
    menu: Callable[[], str] | None
    is_live: bool
    gather: PageFunction

    @property
    def name(self) -> str:
        return self.gather.__name__.removesuffix("_page")


@dataclass
class Routes:
    pages: list[Page] = field(default_factory=list)
    others: list[Route] = field(default_factory=list)

    def page(
        self,
        path: str,
        template: str,
        *,
        role: Role,
        menu: Callable[[], str] | None = None,
        live: bool = False,
    ) -> Callable[[PageFunction], PageFunction]:
        """The function returns the template's values. ``live`` updates its ``live_x`` blocks."""

        def register(gather: PageFunction) -> PageFunction:
            self.pages.append(Page(path, template, role, menu, live, gather))
            return gather

        return register

    def form(
        self, path: str, *, role: Role, back: str, max_bytes: int = MAX_FORM_BYTES
    ) -> Callable[[FormFunction], FormFunction]:
        """The page ``back`` then shows the text that the function returns, or its `InputError`."""

        def register(take: FormFunction) -> FormFunction:
            async def handler(visit: Visit) -> Response:
                try:
                    async with visit.request.form() as form:
                        outcome, is_done = await run_in_threadpool(take, visit, form), True
                except InputError as error:
                    outcome, is_done = said(error.problem), False
                if isinstance(outcome, Response):
                    return outcome
                visit.request.session[OUTCOME] = [is_done, sentence(outcome[:_MAX_OUTCOME_LENGTH])]
                return RedirectResponse(_filled(back, visit.request.path_params), 303)

            self.answer(path, role=role, method="POST", max_bytes=max_bytes)(handler)
            return take

        return register

    def answer(
        self, path: str, *, role: Role, method: str = "GET", max_bytes: int = MAX_FORM_BYTES
    ) -> Callable[[Handler], Handler]:
        """For anything else, such as a download: a function or coroutine gives the response."""

        def register(handler: Handler) -> Handler:
            async def endpoint(request: Request) -> Response:
                response = await run_in_threadpool(handler, await admit(request, role))
                return await response if inspect.isawaitable(response) else response

            self.others.append(Route(path, endpoint, methods=[method], max_body_size=max_bytes))
            return handler

        return register


async def admit(request: Request, role: Role) -> Visit:
    services = services_of(request)
    account = await run_in_threadpool(services.caller, request)
    if account is None:
        raise HTTPException(401, Problem("sign_in_first", "Sign in first."))
    if not account.may(role):
        raise HTTPException(
            403, Problem("needs_role", "This needs the role of {role}. Ask a manager.", role=role)
        )
    params = {**request.query_params, **request.path_params}
    # PostgreSQL cannot compare text that holds a NUL.
    params = {name: value.replace("\0", "\ufffd") for name, value in params.items()}
    if params.get("site") and not account.sees(params["site"]):
        raise HTTPException(404, Problem("no_such_site", "There is no such site among yours."))
    return Visit(request, services, account, params)


def text_of(form: FormData, name: str) -> str:
    value = form.get(name, "")
    return value if isinstance(value, str) else ""


def typed_number(text: str, what: str) -> float:
    if not re.fullmatch(NUMBER, text):
        raise InputError(
            "not_a_typed_number",
            "{what}: write {text} as a number such as 12.5, 12,5 or 1250",
            what=what,
            text=text[:20],
        )
    return float(text.replace(",", "."))


def _filled(pattern: str, params: Mapping[str, str]) -> str:
    return path(*(level.format_map(params) for level in pattern.split("/")[1:]))
