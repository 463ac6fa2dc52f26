"""Each station's version of each product; editing, trying and sending one, and rolling it back."""

import shlex
from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import msgspec
import tomlkit
from msgspec.structs import replace
from starlette.datastructures import FormData

from nirmill_agent.codes import MAX_PRODUCT_LENGTH, plain_text
from nirmill_agent.hub.store import stations
from nirmill_agent.hub.store.calibrations import jobs
from nirmill_agent.hub.store.calibrations.jobs import Job, Kind, Request
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records.reading import load_many
from nirmill_agent.hub.store.records.search import LOADS, Listing
from nirmill_agent.hub.web.display.language import _
from nirmill_agent.hub.web.display.stations import editor_url
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import NUMBER, Routes, text_of
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.calibrations.common import addressed_place
from nirmill_agent.hub.web.pages.definition_form import Typed
from nirmill_agent.protocol.health import Product
from nirmill_agent.protocol.results import Findings
from nirmill_agent.protocol.wire import encode
from nirmill_agent.records.rows import Row, Search, place_of, scan_keys
from nirmill_agent.results.lots import trial
from nirmill_agent.results.rules import Rules
from nirmill_agent.results.wording import changes_text, outcome_text
from nirmill_drivers.errors import InputError
from nirmill_drivers.options import parse_options
from nirmill_drivers.text import counted

routes = Routes()

_ONE = "/products/{site}/{place}"
_LOTS_TRIED = 200
_MOST_LOTS_SEARCHED = 20_000


class Holding(NamedTuple):
    """A product on a station. ``job`` is the last change sent to it, until done or withdrawn."""

    place: Place
    is_online: bool
    product: Product | None
    job: Job | None


def _holdings(view: View) -> list[Holding]:
    changes = jobs.last_changes(view)
    unsettled = {it: job for it, job in changes.items() if job.state not in ("done", "cancelled")}
    found = []
    for state in stations.states(view):
        own = state.health["products"] if state.health else {}
        coming = (place.product for place in unsettled if place[:2] == state.address)
        for name in dict.fromkeys([*own, *coming]):
            place = Place(*state.address, name, "")
            found.append(Holding(place, state.online, own.get(name), unsettled.get(place)))
    return sorted(found, key=lambda it: it.place.product)


def _queue(visit: Visit, places: list[Place], kind: Kind, request: Request, what: str) -> None:
    if visit.services.setup.key is None:
        raise InputError("no_signing_key", "this hub has no key to sign with")
    action = "sent product" if kind == "define" else "sent rollback"
    with visit.writing() as connection:
        for place in places:
            jobs.queue(connection, place, kind, request, visit.account.name)
            visit.audit(connection, action, f"{place.title}: {what}; {request.why}", place.site)
    visit.services.runner.has_queued.set()


@routes.page("/products", "products", role="viewer", menu=lambda: _("Products"), live=True)
def products_page(visit: Visit, view: View) -> Context:
    return {
        "holdings": _holdings(view),
        "editor_url": editor_url,
        "manages": visit.account.may("manager"),
        "can_sign": visit.services.setup.key is not None,
    }


@routes.form(f"{_ONE}/rollback", role="manager", back="/products")
def roll_back(visit: Visit, form: FormData) -> str:
    """``version`` is the one that the page showed, so a second click cannot go back twice."""
    place, version = addressed_place(visit), text_of(form, "version")
    request = Request(
        plain_text(version, "the version"), why=plain_text(text_of(form, "why"), "the reason")
    )
    _queue(visit, [place], "revert", request, f"from version {version}")
    return f"Rolling back {place.title}"


@routes.form(f"{_ONE}/again", role="manager", back="/products")
def again(visit: Visit, form: FormData) -> str:
    """Repeat the change that the page showed, agreeing to what the station asked."""
    with visit.reading() as view:
        job = jobs.last_changes(view).get(place := addressed_place(visit))
    if not (job and str(job.id) == text_of(form, "job") and job.state in ("asks", "failed")):
        raise InputError("no_second_try", "this job needs no second try")
    agreed = [*job.request.agreed, *job.outcome.asks]
    what = "; ".join(
        [f"job {job.id} again", *(f"agreed to {it.replace('_', ' ')}" for it in agreed)]
    )
    _queue(visit, [place], job.kind, replace(job.request, agreed=agreed), what)
    return f"Sending {place.title} again"


@routes.form(f"{_ONE}/withdraw", role="manager", back="/products")
def withdraw(visit: Visit, _form: FormData) -> str:
    place, by = addressed_place(visit), visit.account.name
    with visit.writing() as connection:
        if not jobs.cancel_queued(connection, place, f"Withdrawn by {by}"):
            raise InputError("change_has_left", "the change has left already; roll it back instead")
        visit.audit(connection, "withdrew product", place.title, place.site)
    return f"Withdrew the change of {place.title}"


@routes.page("/products/edit", "product_edit", role="manager")
def product_edit_page(visit: Visit, view: View) -> Context:
    """The form comes back to this page, which then shows its trial too."""
    params, every = visit.params, _holdings(view)
    name, is_tried = params.get("product", ""), "try" in params
    source = params.get("models_of") or name
    own = {_address(it.place): it for it in every if it.place.product == name}
    known = [f"{state.site}/{state.name}" for state in stations.states(view)]
    like = own.get(params.get("like", ""))
    chosen = [it for it in own if like and own[it].place.site == like.place.site] or known[:1]
    chosen = [it for it in known if f"to:{it}" in params] if is_tried else chosen
    typed = Typed.of_fields(params) if is_tried else Typed.of_table(_table_of(like))
    models = [model for it in every if it.product for model in it.product["models"]]
    modelled = [it for it in every if it.product and it.product["models"]]
    context = {
        "name": name,
        "is_new": not own,
        "typed": typed,
        "stations": {it: own.get(it) for it in known},
        "chosen": chosen,
        "values": sorted({target for model in models for target in model["targets"]}),
        "modelled": sorted({it.place.product for it in modelled}),
        "models_of": params.get("models_of", ""),
        "number": NUMBER,
        "problem": None,
        "trial": None,
    }
    try:
        if is_tried:
            rules, places = typed.rules(), _places(view, name, chosen)
            served = [_address(it.place) for it in modelled if it.place.product == source]
            context["trial"] = _trial(view, source, places, rules) | {
                "changes": {it: changes_text(_table_of(own.get(it)), rules.table) for it in chosen},
                "collecting": [it for it in chosen if it not in served],
                "by_hand": None if visit.services.setup.key else _by_hand(visit, places, rules),
            }
    except InputError as error:
        context["problem"] = error.problem
    return context


@routes.form("/products/send", role="manager", back="/products", max_bytes=1 << 20)
def send(visit: Visit, form: FormData) -> str:
    """The form holds the rules that were tried, whatever has been typed since."""
    try:
        rules = parse_options(Rules, msgspec.json.decode(text_of(form, "rules")), "rules")
    except (msgspec.DecodeError, RecursionError):
        raise InputError("rules_not_tried", "try the rules first") from None
    with visit.reading() as view:
        places = _places(view, text_of(form, "product"), list(map(str, form.getlist("to"))))
    why, models_of = plain_text(text_of(form, "why"), "the reason"), text_of(form, "models_of")
    request = Request(rules=rules.table, models_of=models_of or None, why=why)
    _queue(visit, places, "define", request, encode(rules.table).decode())
    return f"Sending {places[0].product} to {counted(len(places), 'station')}"


def _address(place: Place) -> str:
    return f"{place.site}/{place.station}"


def _table_of(holding: Holding | None) -> dict[str, Any]:
    """The rules that wait for a station, or else those that it has."""
    job, product = (holding.job, holding.product) if holding else (None, None)
    if job and job.request.rules is not None and (job.state == "queued" or not product):
        return job.request.rules
    return product["definition"]["rules"] if product and "definition" in product else {}


def _places(view: View, name: str, chosen: Sequence[str]) -> list[Place]:
    name = plain_text(name, "the product's name", MAX_PRODUCT_LENGTH)
    every = (Place(*state.address, name, "") for state in stations.states(view))
    if not (places := [place for place in every if _address(place) in chosen]):
        raise InputError("no_station_chosen", "choose at least one station")
    return places


def _trial(view: View, product: str, places: Sequence[Place], rules: Rules) -> Context:
    addresses = {place[:2] for place in places}
    site, station = places[0][:2] if len(places) == 1 else (None, None)
    wanted = Search(
        site, station, product, kind="closed", only_holding=True, only_loads=True, only_single=True
    )
    rows = islice(Listing(view, LOADS, wanted).rows(), _MOST_LOTS_SEARCHED)
    own = (it for it in rows if (it.message["site"], it.message["station"]) in addresses)
    lots = [row for row in islice(own, _LOTS_TRIED) if trial.has_findings(row.message)]
    keys = [_probe_keys(row) for row in lots]
    found = load_many(view, "results", chain.from_iterable(keys), by="place")
    scans = {place_of("results", row.message): row.shown for row in found}
    tried = [
        (row, trial.judged(row.shown, [scans[key] for key in own if key in scans], rules))
        for row, own in zip(lots, keys, strict=True)
    ]
    outcomes = [(row, *_measured_outcomes(row.shown, new), new) for row, new in tried]
    changed = [each for each in outcomes if each[1] != each[2]]
    return {
        "rules": encode(rules.table).decode(),
        "lots": len(lots),
        "changed": changed,
        "moves": Counter(each[1:3] for each in changed).most_common(),
        "misfit": trial.misfit(lots[0].shown, rules) if lots else None,
    }


def _measured_outcomes(lot: Findings, new: Findings) -> tuple[str, str]:
    """Rules never change what a person has decided, only what was measured under that."""
    if settled := lot.get("settled"):
        lot = lot | {"decision": settled["was"], "grade": settled["was_grade"], "bin": None}
        new = new | {"bin": None}
    return outcome_text(lot), outcome_text(new)


def _probe_keys(lot: Row) -> list[str]:
    return [] if lot.message["stream"] else scan_keys(lot.message, lot.message["scans"])


def _by_hand(visit: Visit, places: Sequence[Place], rules: Rules) -> tuple[str, str]:
    """The file and the command for the computer with the signing key, if the hub has none."""
    to = (word for place in places for word in ("--to", _address(place)))
    words = ["nirmill", "push", "products.toml", "--keep-models", *to, "--why", "TEXT"]
    command = shlex.join([*words, "--mqtt", visit.services.setup.broker.url])
    return tomlkit.dumps({"products": {places[0].product: rules.table}}), command
