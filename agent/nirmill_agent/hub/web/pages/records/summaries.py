"""Lots summed up by supplier or by shift, as a page and as a download."""

from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from functools import partial
from urllib.parse import urlencode

from starlette.responses import Response

from nirmill_agent.csv_table import Cell, rounded
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.store.records.listing import Listing
from nirmill_agent.hub.web.display import summaries
from nirmill_agent.hub.web.display.summaries import Summary
from nirmill_agent.hub.web.display.wording import WORDS
from nirmill_agent.hub.web.framework.downloads import download
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.records import search_form
from nirmill_agent.hub.web.pages.records.history import listing_of
from nirmill_agent.protocol.lots import Lot
from nirmill_agent.records.export import Table
from nirmill_drivers.errors import InputError

routes = Routes()

MAX_LOTS = 50_000
_DEFAULT_DAYS = 7


@routes.page("/summaries", "summaries", role="viewer", menu="Summaries", live=True)
def summary_page(visit: Visit, view: View) -> Context:
    def sum_up() -> Context:
        try:
            return {"summaries": _summaries(visit, view), "link": partial(_link, _params(visit))}
        except InputError as error:
            return {"problem": error.problem}

    form = search_form.context({"since": _params(visit)["since"], **visit.params}, view)
    sums = visit.remembered("sums", search.last_position(view), sum_up)
    return form | sums | {"by": _by(visit), "pinned": {"since": form["form"]["since"]}}


@routes.answer("/summaries.{format}", role="viewer")
async def summary_download(visit: Visit) -> Response:
    by = _by(visit)
    return await download(
        visit, f"nirmill-by-{by}", lambda view: _table(by, _summaries(visit, view))
    )


def _by(visit: Visit) -> str:
    return "shift" if visit.params.get("by") == "shift" else "supplier"


def _params(visit: Visit) -> dict[str, str]:
    """The search, as the history takes it too."""
    usual = {"since": str(date.today() - timedelta(_DEFAULT_DAYS - 1))}
    given = {name: visit.params[name] for name in search_form.FIELDS if name in visit.params}
    if _by(visit) == "shift" and not given.get("shift"):
        given["shift"] = search_form.WHOLE_SHIFTS
    return usual | given | {"state": "closed"}


def _link(params: Mapping[str, str], summary: Summary, group: summaries.Group) -> str:
    own = {"product": summary.product, "simulated": "yes" if summary.simulated else "no"}
    query = {**params, **own, **group.query}
    return f"/lots?{urlencode({name: text for name, text in query.items() if text})}"


def _summaries(visit: Visit, view: View) -> list[Summary]:
    lots = _lots(listing_of(_params(visit), view, "lots"))
    if _by(visit) == "supplier":
        return summaries.summarise(lots, summaries.by_supplier)
    shifts = search_form.shifts_by_site(view)
    return summaries.summarise(lots, lambda lot: summaries.by_shift(lot, shifts[lot["site"]]))


def _lots(listing: Listing) -> Iterator[Lot]:
    if listing.total(MAX_LOTS) > MAX_LOTS:
        raise InputError(
            "too_many_lots",
            "a summary takes at most {most:,} lots; choose fewer days, or one site or product",
            most=MAX_LOTS,
        )
    for page in listing.pages():
        if page.damaged:
            raise InputError(
                "summary_damaged",
                "a lot of these days fails its checksum, so the sums would be wrong",
            )
        yield from (row.message for row in page.rows)


def _table(by: str, found: list[Summary]) -> Table:
    columns = list(dict.fromkeys(column for summary in found for column in summary.columns))
    grades = sorted({grade for summary in found for grade in summary.total.grades})

    def rows() -> Iterator[list[Cell]]:
        for summary in found:
            for group in summary.groups:
                means = [group.means.get(column) for column in columns]
                is_weighted = all(mean.is_weighted for mean in group.means.values())
                yield [
                    *(group.name, summary.product, group.lots, rounded(group.tonnes)),
                    group.without_tonnes,
                    *(rounded(mean.value) if mean else None for mean in means),
                    *(group.decisions[decision] for decision in WORDS),
                    *(group.grades[grade] for grade in grades),
                    *(str(flag).lower() for flag in (is_weighted, summary.simulated)),
                ]

    header = [by, "product", "lots", "tonnes", "lots_without_tonnes"]
    header += [" ".join(filter(None, column)) for column in columns]
    header += [*WORDS, *(f"grade {grade}" for grade in grades), "weighted", "simulated"]
    return Table(header, rows())
