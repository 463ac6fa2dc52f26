"""Lots summed up by supplier, by shift or by bin, as a page and as a download."""

from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from functools import partial
from urllib.parse import urlencode

from starlette.datastructures import FormData
from starlette.responses import RedirectResponse, Response

from nirmill_agent.csv_table import Cell, rounded
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import bins, search
from nirmill_agent.hub.store.records.search import Listing
from nirmill_agent.hub.web.display import summaries
from nirmill_agent.hub.web.display.language import _
from nirmill_agent.hub.web.display.summaries import Summary
from nirmill_agent.hub.web.display.wording import words
from nirmill_agent.hub.web.framework.downloads import download
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.records import search_form
from nirmill_agent.protocol.results import Lot
from nirmill_agent.records.export import Table
from nirmill_drivers.errors import InputError

routes = Routes()

MAX_LOTS = 50_000
_DEFAULT_DAYS = 7


@routes.page("/summaries", "summaries", role="viewer", menu=lambda: _("Summaries"), live=True)
def summary_page(visit: Visit, view: View) -> Context:
    def sum_up() -> Context:
        try:
            return {"summaries": _summaries(visit, view), "link": partial(_link, _params(visit))}
        except InputError as error:
            return {"problem": error.problem}

    form = search_form.context({"since": _usual_since(), **visit.params}, view)
    every = bins.every(view) if _by(visit) == "bin" else []
    sums = visit.remembered("sums", (search.last_position(view), every), sum_up)
    shown = [it for it in every if visit.params.get("site", "") in ("", it.site)]
    pinned = {"since": form["form"]["since"]}
    return form | sums | {"by": _by(visit), "bins": shown, "pinned": pinned}


@routes.form("/bins/{site}/{bin}/emptied", role="operator", back="/bins")
def empty_bin(visit: Visit, _form: FormData) -> str:
    site, number = visit.params["site"], visit.number("bin")
    with visit.writing() as connection:
        bins.empty(connection, site, number)
        visit.audit(connection, "emptied bin", str(number), site)
    return _("Bin {bin} counts as empty from now on", bin=number)


@routes.answer("/bins", role="viewer")
def bin_summary(_visit: Visit) -> Response:
    return RedirectResponse("/summaries?by=bin", 303)


@routes.answer("/summaries.{format}", role="viewer")
def summary_download(visit: Visit) -> Response:
    by = _by(visit)
    return download(visit, f"nirmill-by-{by}", lambda view: _table(by, _summaries(visit, view)))


def _by(visit: Visit) -> str:
    return by if (by := visit.params.get("by")) in ("shift", "bin") else "supplier"


def _usual_since() -> str:
    return str(date.today() - timedelta(_DEFAULT_DAYS - 1))


def _params(visit: Visit) -> dict[str, str]:
    """The search, as the history takes it too."""
    if _by(visit) == "bin":
        return {
            "site": visit.params.get("site", ""),
            "bin": search_form.ALL_BINS,
            "state": "closed",
        }
    given = {name: visit.params[name] for name in search_form.FIELDS if name in visit.params}
    if _by(visit) == "shift" and not given.get("shift"):
        given["shift"] = search_form.WHOLE_SHIFTS
    return {"since": _usual_since()} | given | {"state": "closed"}


def _link(params: Mapping[str, str], summary: Summary, group: summaries.Group) -> str:
    own = {"product": summary.product, "simulated": "yes" if summary.simulated else "no"}
    query = {**params, **own, **group.query}
    return f"/lots?{urlencode({name: text for name, text in query.items() if text})}"


def _summaries(visit: Visit, view: View) -> list[Summary]:
    shifts = search_form.shifts_by_site(view)
    groupings: dict[str, summaries.Grouping] = {
        "supplier": summaries.by_supplier,
        "shift": lambda lot: summaries.by_shift(lot, shifts[lot["site"]]),
        "bin": summaries.by_bin,
    }
    lots = _lots(search_form.listing_of(_params(visit), view, "lots"))
    return summaries.summarise(lots, groupings[_by(visit)])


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
    sums = list(dict.fromkeys(column for summary in found for column in summary.sum_columns))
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
                    *(group.decisions[decision] for decision in words()),
                    *(group.grades[grade] for grade in grades),
                    *(str(flag).lower() for flag in (is_weighted, summary.simulated)),
                    *(cell for column in sums for cell in _cells(group.sums.get(column))),
                ]

    header = [by, "product", "lots", "tonnes", "lots_without_tonnes"]
    header += [column.header for column in columns]
    header += [*words(), *(f"grade {grade}" for grade in grades), "weighted", "simulated"]
    header += [f"{what} {it.header}" for it in sums for what in ("passed", "passed lots without")]
    return Table(header, rows())


def _cells(added: summaries.Sum | None) -> tuple[Cell, Cell]:
    return (round(added.total, 3), added.without) if added else (None, None)
