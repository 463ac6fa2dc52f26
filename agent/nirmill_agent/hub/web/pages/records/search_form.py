"""The search that the history, its downloads and the summaries read from an address."""

from collections.abc import Mapping
from datetime import date
from urllib.parse import urlencode

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.web.display.wording import WORDS
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.records.search import day_span
from nirmill_drivers.errors import InputError

FIELDS = ("sample", "site", "station", "product", "decision", "since", "until")


def parse(params: Mapping[str, str]) -> search.Search:
    """``station`` is a name or ``site/name``. The days are inclusive, in the hub's time zone."""
    site, _, station = params.get("station", "").rpartition("/")
    since, until = day_span(_day(params.get("since")), _day(params.get("until")))
    if since and until and since >= until:
        raise InputError("days_reversed", "The first day is after the last. Swap the two dates.")
    decision = params.get("decision") or None
    if decision and decision not in WORDS:
        raise InputError(
            "not_a_decision",
            "'{decision}' is not a decision. Choose one of {words}.",
            decision=decision,
            words=", ".join(WORDS),
        )
    return search.Search(
        site=site or params.get("site") or None,
        station=station or None,
        product=params.get("product") or None,
        sample=params.get("sample", "").strip() or None,
        decision=decision,
        since=since,
        until=until,
    )


def context(params: Mapping[str, str], view: View) -> Context:
    """What the form shows, and the query that repeats the search."""
    form = {name: params.get(name, "") for name in FIELDS}
    stations = ["/".join(origin) for origin in search.origins(view)]
    sites = dict.fromkeys(name.partition("/")[0] for name in stations)
    return {
        "form": form,
        "search_query": urlencode({name: text for name, text in form.items() if text}),
        "choices": {
            "site": {name: name for name in sites},
            "station": {name: name for name in stations},
            "product": {name: name for name in search.products(view)},
            "decision": WORDS,
        },
    }


def _day(text: str | None) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise InputError(
            "not_a_date", "'{text}' is not a date. Write it as in 2027-01-31.", text=text
        ) from None
