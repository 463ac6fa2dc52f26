"""Lots summed up by supplier or by shift, as a page and as a download."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, time, timedelta
from functools import cache
from itertools import chain

from starlette.responses import Response

from nirmill_agent.csv_table import Cell
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.documents import sites
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.web.display import summaries
from nirmill_agent.hub.web.display.summaries import Summary
from nirmill_agent.hub.web.display.wording import WORDS
from nirmill_agent.hub.web.framework.downloads import download
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.records import search_form
from nirmill_agent.protocol.lots import Lot
from nirmill_agent.protocol.wire import Stream, parse_time
from nirmill_agent.records.export import Table
from nirmill_agent.records.rows import about
from nirmill_drivers.errors import InputError

routes = Routes()

MAX_LOTS = 50_000
_DEFAULT_DAYS = 7
_LONGEST_SHIFT = timedelta(days=1, hours=1)


@routes.page("/summaries", "summaries", role="viewer", menu="Summaries")
def summary_page(visit: Visit, view: View) -> Context:
    context = search_form.context(_params(visit), view) | {"by": _by(visit)}
    try:
        return context | {"summaries": _summaries(visit, view)}
    except InputError as error:
        return context | {"problem": str(error)}


@routes.answer("/summaries.{format}", role="viewer")
async def summary_download(visit: Visit) -> Response:
    by = _by(visit)
    return await download(
        visit, f"nirmill-by-{by}", lambda view: _table(by, _summaries(visit, view))
    )


def _by(visit: Visit) -> str:
    return "shift" if visit.params.get("by") == "shift" else "supplier"


def _params(visit: Visit) -> dict[str, str]:
    return {"since": str(date.today() - timedelta(_DEFAULT_DAYS - 1)), **visit.params}


def _summaries(visit: Visit, view: View) -> list[Summary]:
    @cache
    def shifts_at(site: str) -> list[time]:
        return summaries.parse_shifts(sites.settings_of(view, site).shifts)

    def group_of(lot: Lot) -> str:
        return (
            summaries.shift_of(lot, shifts_at(lot["site"]))
            if by_shift
            else summaries.supplier_of(lot)
        )

    def is_wanted(lot: Lot) -> bool:
        """A night shift belongs whole to the day on which it began."""
        start = parse_time(lot["opened"])
        if by_shift:
            start = summaries.shift_start(start, shifts_at(lot["site"])).astimezone()
        return (wanted.since or start) <= start and not (wanted.until and start >= wanted.until)

    wanted, by_shift = search_form.parse(_params(visit)), _by(visit) == "shift"
    return summaries.summarise(filter(is_wanted, _lots(view, wanted)), group_of)


def _lots(view: View, wanted: search.Search) -> Iterator[Lot]:
    """The revision that holds of each lot of these days, and of the shift that began in them."""
    until = wanted.until and wanted.until + _LONGEST_SHIFT
    wider = replace(wanted, until=until, only_holding=True)
    # Void lots are read too, since a single result that has become a lot counts only as that.
    searches: dict[Stream, search.Search] = {
        "lots": search.as_typed(view, "lots", wider),
        "results": search.as_typed(view, "results", replace(wider, only_loads=True)),
    }
    unread = sum(search.total(view, *each, MAX_LOTS) for each in searches.items())
    if unread > MAX_LOTS:
        raise InputError(
            "too_many_lots",
            "a summary takes at most {max_lots:,} lots; choose fewer days, or one site or product",
            max_lots=MAX_LOTS,
        )
    keys = set[str | None]()
    for row in chain.from_iterable(search.each(view, *each) for each in searches.items()):
        unread, lot = unread - 1, (row.as_lot() if row.is_single else row).message
        if (key := about("lots", lot)) not in keys:
            keys.add(key)
            yield lot
    if unread:
        raise InputError(
            "summary_damaged", "a lot of these days fails its checksum, so the sums would be wrong"
        )


def _table(by: str, found: list[Summary]) -> Table:
    columns = list(dict.fromkeys(column for summary in found for column in summary.columns))
    grades = sorted({grade for summary in found for grade in summary.total.grades})

    def rows() -> Iterator[list[Cell]]:
        for summary in found:
            for group in summary.groups:
                means = [group.means.get(column) for column in columns]
                is_weighted = all(mean.tonnes for mean in group.means.values())
                yield [
                    *(group.name, summary.product, group.lots, group.tonnes, group.without_tonnes),
                    *(mean.value if mean else None for mean in means),
                    *(group.decisions[decision] for decision in WORDS),
                    *(group.grades[grade] for grade in grades),
                    *(str(flag).lower() for flag in (is_weighted, summary.simulated)),
                ]

    header = [by, "product", "lots", "tonnes", "lots_without_tonnes"]
    header += [" ".join(filter(None, column)) for column in columns]
    header += [*WORDS, *(f"grade {grade}" for grade in grades), "weighted", "simulated"]
    return Table(header, rows())
