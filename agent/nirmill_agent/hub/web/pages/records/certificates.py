"""A lot's certificate of analysis: issuing it, and showing it as issued."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

from starlette.datastructures import FormData
from starlette.responses import RedirectResponse, Response

from nirmill_agent.codes import tag_of
from nirmill_agent.hub.accounts.directory import LOCAL
from nirmill_agent.hub.store import certificates, sites
from nirmill_agent.hub.store.certificates import Certificate
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.store.records.reading import load_many, present_lot, revisions_of, scans_of
from nirmill_agent.hub.web.display.language import _, speaking
from nirmill_agent.hub.web.display.text import local_time, path, said
from nirmill_agent.hub.web.framework.rendering import Context, render
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit, or_404
from nirmill_agent.hub.web.pages.records.record import BY_KEY, addressed_lot, why_no_certificate
from nirmill_agent.protocol.results import Findings
from nirmill_agent.protocol.wire import parse_time, timestamp
from nirmill_agent.records.rows import Row, is_unstored, place_key, single_place
from nirmill_agent.results.wording import OUTCOMES
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

routes = Routes()

# More probes than this are only counted, so that the sheet stays one page.
_MOST_PROBES_LISTED = 12
_USUAL_TAGS = ("supplier", "ticket")


@routes.form(f"{BY_KEY}/certificate", role="manager", back=BY_KEY)
@routes.form("/lots/{id}/certificate", role="manager", back="/lots/{id}")
def issue(visit: Visit, _form: FormData) -> Response:
    with visit.reading() as view:
        row = addressed_lot(visit, view)
        if refusal := why_no_certificate(row):
            raise InputError(refusal)
        site = sites.settings_of(view, row.message["site"])
        with speaking(language := visit.services.languages.named(site.language)):
            facts = _facts(view, row) | {"site": site, "is_issued_locally": visit.account == LOCAL}

    def write(certificate: Certificate, earlier: list[Certificate]) -> str:
        with speaking(language):
            return render("sheet", facts | {"certificate": certificate, "superseded": earlier})

    with visit.writing() as connection:
        view, by = View(connection, visit.account.sites), visit.account.name
        certificate, is_new = certificates.issue(view, row.message, timestamp(), by, write)
        if is_new:
            detail = f"{certificate.label} for {row.sample or 'a lot without id'}"
            visit.audit(connection, "issued certificate", detail, certificate.site)
    return RedirectResponse(path("certificates", certificate.site, certificate.number), 303)


@routes.page("/certificates/{site}/{number}", "certificate", role="viewer", live=True)
def certificate_page(visit: Visit, view: View) -> Context:
    found = certificates.load(view, visit.params.get("site", ""), visit.number("number"))
    certificate, sheet = or_404(
        found, Problem("no_such_certificate", "There is no such certificate.")
    )
    newest = present_lot(view, certificate._asdict(), certificate.lot)
    issued = certificates.of_lot(view, newest.message) if newest else []
    return {
        "certificate": certificate,
        "sheet": sheet,
        "newest": newest,
        "is_judged_again": newest and not newest.holds and is_unstored(newest.message),
        "later": [each for each in issued if each.number > certificate.number],
        "earlier": [each for each in issued if each.number < certificate.number],
    }


def _facts(view: View, row: Row) -> Context:
    lot = row.message
    probes = scans_of(view, row, _MOST_PROBES_LISTED)
    for probe in probes:
        for name, part in probe.message["values"].items():
            # A probe is printed with as many digits as the lot's grades need.
            part["grades"] = lot["values"].get(name, {}).get("grades", {})
    is_listed = len(lot["scans"]) <= _MOST_PROBES_LISTED and not lot.get("stream")
    checks = search.Search(
        lot["site"], lot["station"], kind="check", until=parse_time(lot["opened"])
    )
    check = next(iter(search.find(view, "results", checks, limit=1).rows), None)
    return {
        "lot": lot,
        "probes": {probe.message["seq"]: probe for probe in probes},
        "is_listed": is_listed,
        "tags": {name: tag_of(lot["tags"], name) or _("not given") for name in _USUAL_TAGS}
        | {
            name: text
            for name, text in lot["tags"].items()
            if name.lower() not in _USUAL_TAGS and "entered" not in lot["values"].get(name, ())
        },
        "corrections": _corrections(view, row, probes),
        "check": check and check.message,
    }


def _corrections(view: View, row: Row, probes: Sequence[Row]) -> list[str]:
    """Those that revised the lot, and those made to its probes while it was still open."""
    # Correcting a lot's product moves its scans to a new lot, which must not hide a retest.
    lines = [
        f"{local_time(after['time'])}: {said(_retest(before))}"
        for key in row.message.get("merged", ())
        for before, after in _revision_steps(view, row, key)
        if before and after.get("retests") != before.get("retests")
    ]
    steps = _revision_steps(view, row, row.message["id"])
    steps = [(before, lot) for before, lot in steps if lot["revision"] <= row.message["revision"]]
    for before, lot in steps:
        changes = [Problem.within(lot, "revised", "revised_problem")] if "revised" in lot else []
        if before and lot.get("retests") != before.get("retests"):
            changes.append(_retest(before))
        elif before and "settled" in before and "settled" not in lot:
            changes.append(Problem("settlement_lapsed", "its settlement no longer holds"))
        if changes:
            when = {"number": lot["revision"], "time": local_time(lot["time"])}
            change = Problem.joined("; ", changes)
            lines.append(_("revision {number}, {time}: {change}", change=change, **when))
    # A revision's reason repeats who made the correction, and why.
    told = " ".join(lot.get("revised", "") for _before, lot in steps)
    for what, correction in chain.from_iterable(map(_probe_corrections, probes)):
        if (signature := f"{correction['by']}: {correction['why']}") not in told:
            lines.append(f"{what} ({signature})")
    return lines


def _revision_steps(view: View, row: Row, key: str) -> list[tuple[Any, Any]]:
    """Pair each revision of a lot with the one before, or with the single result it began as."""
    revisions, first = [it.message for it in revisions_of(view, row.message, key)], None
    if place := single_place(key):
        found = load_many(view, "results", [place_key(row.message, *place)], by="place")
        first = found[-1].shown if found else None
    return list(pairwise([first, *revisions]))


def _retest(before: Findings) -> Problem:
    was = OUTCOMES[before["decision"]]
    return Problem("retested", "a retest replaced the earlier result, {was}", was=was)


def _probe_corrections(probe: Row) -> Iterator[tuple[str, Any]]:
    time = local_time(probe.message["time"])
    for event in probe.corrections:
        old_id = event["correction"]["old_sample"] or _("none")
        yield _("the scan of {time} had the id {id}", time=time, id=old_id), event["correction"]
    if "corrects" in probe.message:
        yield _("the scan of {time} had another product", time=time), probe.message["corrects"]
