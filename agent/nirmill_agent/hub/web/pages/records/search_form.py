"""The search that the history, its downloads and the summaries read from an address."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from urllib.parse import urlencode

from nirmill_agent.hub.store import sites
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import bins, search
from nirmill_agent.hub.store.records.search import LOADS, Listing
from nirmill_agent.hub.web.display.shifts import parse_shifts, shifts_on
from nirmill_agent.hub.web.display.summaries import NO_SUPPLIER
from nirmill_agent.hub.web.display.wording import words
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.protocol.wire import Stream
from nirmill_agent.records.rows import Bin, Period, day_span
from nirmill_drivers.errors import InputError
from nirmill_drivers.text import tidied

FIELDS = (
    *("sample", "supplier", "ticket", "site", "station", "product", "decision", "shift"),
    *("since", "until", "simulated", "state", "bin"),
)
#: As a ``shift``: each that began on the chosen days.
WHOLE_SHIFTS = "whole shifts"
#: As a ``bin``: whatever is in any of them now.
ALL_BINS = "all"
_MOST_SHIFT_DAYS = 366


def parse(params: Mapping[str, str], view: View) -> search.Search:
    """``station`` is a name or ``site/name``. The days are inclusive, in the hub's time zone."""
    site, _, station = params.get("station", "").rpartition("/")
    since, until = day_span(_day(params.get("since")), _day(params.get("until")))
    if since and until and since >= until:
        raise InputError("days_reversed", "The first day is after the last. Swap the two dates.")
    decision = params.get("decision") or None
    if decision and decision not in words():
        raise InputError(
            "not_a_decision",
            "'{decision}' is not a decision. Choose one of {words}.",
            decision=decision,
            words=", ".join(words()),
        )
    supplier, shift = tidied(params.get("supplier", "")) or None, params.get("shift")
    return search.Search(
        site=site or params.get("site") or None,
        station=station or None,
        product=params.get("product") or None,
        sample=tidied(params.get("sample", "")) or None,
        supplier="" if supplier == NO_SUPPLIER else supplier,
        ticket=tidied(params.get("ticket", "")) or None,
        simulated={"yes": True, "no": False}.get(params.get("simulated", "")),
        kind="closed" if params.get("state") == "closed" else None,
        decision=decision,
        since=since,
        # A night shift runs on into the next day.
        until=until + timedelta(2) if shift and until else until,
        periods=_periods(shifts_by_site(view), shift, since, until) if shift else None,
        bins=_bins(view, params["bin"]) if params.get("bin") else None,
    )


def listing_of(params: Mapping[str, str], view: View, stream: Stream) -> Listing:
    """A result that was replaced is listed and marked, but is no longer a pass or a failure."""
    wanted, are_lots = parse(params, view), stream == "lots"
    only_holding = are_lots or wanted.decision is not None
    wanted = replace(wanted, only_holding=only_holding, only_loads=are_lots)
    streams = LOADS if are_lots else [stream]
    # A summary's row links to exactly its lots, so its supplier must not match in part.
    # In a mean, a ring-test sample's lack of tonnes would take the weights from all the others.
    if are_lots and wanted.kind:
        return Listing(view, streams, replace(wanted, without_ring_tests=True))
    return Listing(view, streams, search.as_typed(view, streams, replace(wanted, kind=None)))


def shifts_by_site(view: View) -> dict[str, Sequence[time]]:
    return {site: parse_shifts(sites.settings_of(view, site).shifts) for site in sites.names(view)}


def context(params: Mapping[str, str], view: View) -> Context:
    """What the form shows, and the query that repeats the search."""
    form = {name: params.get(name, "") for name in FIELDS}
    stations = ["/".join(origin) for origin in search.origins(view)]
    shifts = shifts_by_site(view)
    names = {
        it.name: it.label for starts in shifts.values() for it in shifts_on(date.today(), starts)
    }
    return {
        "form": form,
        "search_query": urlencode({name: text for name, text in form.items() if text}),
        "choices": {
            "site": {name: name for name in shifts},
            "shift": dict(sorted(names.items())),
            "station": {name: name for name in stations},
            "product": {name: name for name in search.products(view)},
            "decision": words(),
        },
    }


def _bins(view: View, number: str) -> tuple[Bin, ...]:
    return tuple(it for it in bins.every(view) if number.lstrip("0") in (ALL_BINS, str(it.number)))


def _periods(
    shifts: Mapping[str, Sequence[time]], name: str, since: datetime | None, until: datetime | None
) -> tuple[Period, ...]:
    """The shifts of this name that began between two midnights."""
    if name != WHOLE_SHIFTS:
        until = until or datetime.now().astimezone() + timedelta(1)
        since = since or until - timedelta(_MOST_SHIFT_DAYS)
        if (until - since).days > _MOST_SHIFT_DAYS:
            raise InputError(
                "too_many_shift_days",
                "A shift is searched over at most {most} days. Choose fewer.",
                most=_MOST_SHIFT_DAYS,
            )
    periods = []
    for starts in set(shifts.values()):
        spans = [tuple(end and shifts_on(end.date(), starts)[0].since for end in (since, until))]
        if since and until and name != WHOLE_SHIFTS:
            days = (since.date() + timedelta(n) for n in range((until.date() - since.date()).days))
            spans = [it[2:] for day in days for it in shifts_on(day, starts) if it.name == name]
        periods.append(Period([site for site in shifts if shifts[site] == starts], spans))
    return tuple(periods)


def _day(text: str | None) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise InputError(
            "not_a_date", "'{text}' is not a date. Write it as in 2027-01-31.", text=text
        ) from None
