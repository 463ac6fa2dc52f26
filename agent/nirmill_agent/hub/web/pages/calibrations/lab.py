"""The samples to send to the lab, and the values that come back."""

import io
from collections.abc import Collection, Sequence

from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.responses import Response

from nirmill_agent.csv_table import Cell, write_csv
from nirmill_agent.hub.calibrations import first_model, fleet
from nirmill_agent.hub.calibrations.standing import Standing
from nirmill_agent.hub.jobs.runner import missing_extra
from nirmill_agent.hub.store.calibrations import files, jobs, lab_values, models
from nirmill_agent.hub.store.calibrations.jobs import Upload
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.web.framework.downloads import download
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import NUMBER, Routes, typed_number
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.calibrations import common
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.records.export import Table
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

routes = Routes()

_LAB = f"{common.HOME}/lab"
_VALUES_SHOWN = 200
# A form holds at most 1,000 fields.
_MAX_TYPED_CELLS = 900
_BLANK_ROWS = 5


@routes.page(_LAB, "calibration_lab", role="viewer")
def calibration_lab_page(visit: Visit, view: View) -> Context:
    context = common.context_of(visit, view)
    own, targets = context["it"], _targets(visit, view)
    entered = [
        (value, place)
        for place in fleet.at_site(view, own)
        for value in lab_values.newest(view, place, _VALUES_SHOWN, with_withdrawn=True)
    ]
    most_rows = _MAX_TYPED_CELLS // (len(targets) + 3) - _BLANK_ROWS
    return context | {
        "record": models.load(view, own.place, own.active),
        "targets": targets,
        "awaited": _awaited(view, own, targets)[:most_rows],
        "number": NUMBER,
        "blank_rows": _BLANK_ROWS,
        "entered": sorted(entered, key=lambda it: it[0].entered, reverse=True)[:_VALUES_SHOWN],
        "url_of": common.url_of,
    }


@routes.answer(f"{common.HOME}/samples.{{format}}", role="viewer")
def sample_list(visit: Visit) -> Response:
    """The samples of a ``list``, or of the newest, with empty columns for the lab to fill in."""

    def tabulate(view: View) -> Table:
        own, targets, chosen = common.present(visit, view), _targets(visit, view), None
        if "list" in visit.params:
            chosen = jobs.load(view, own.place, visit.number("list"))
            if chosen is None or chosen.kind != "select":
                raise HTTPException(
                    404, Problem("no_such_selection", "There is no such list of samples.")
                )
        headers = [target.header(name) for name, target in targets.items()]
        rows: list[list[Cell]] = [
            [sample, day, *[None] * len(headers), lot]
            for sample, day, lot in _awaited(view, own, targets, chosen)
        ]
        return Table(["sample", "date", *headers, "lot"], iter(rows))

    return download(visit, "samples", tabulate)


@routes.answer(f"{common.HOME}/lab-values.{{format}}", role="viewer")
def all_values(visit: Visit) -> Response:
    header = [name for name in lab_values.LabValue._fields if name not in ("scans", "id")]

    def tabulate(view: View) -> Table:
        rows = (
            [*(getattr(value, name) for name in header), place.station]
            for place in fleet.at_site(view, common.present(visit, view))
            for value in lab_values.newest(view, place, with_withdrawn=True)
        )
        return Table([*header, "station"], rows)

    return download(visit, "lab-values", tabulate)


@routes.form(f"{_LAB}/upload", role="manager", back=_LAB, max_bytes=common.MAX_FORM_BYTES)
def upload(visit: Visit, form: FormData) -> Response:
    request = common.request_of(visit, "lab", form)
    if not (kept := common.kept_files(visit, form, "lab", common.MAX_LAB_MIB)):
        raise InputError("no_lab_file", "choose the lab's file")
    return common.start(visit, "lab", request, lab=kept[0])


@routes.form(f"{_LAB}/typed", role="manager", back=_LAB, max_bytes=1 << 20)
def typed(visit: Visit, form: FormData) -> Response:
    """Typed values take the same way as a file, so that both give the same result."""
    request = common.request_of(visit, "lab", form)
    targets = visit.read(_targets)
    fields = ["sample", "date", *(f"value:{name}" for name in targets)]
    columns = [[str(cell).strip() for cell in form.getlist(field)] for field in fields]
    columns.insert(2, list(map(str, form.getlist("lot"))) or [""] * len(columns[0]))
    if len(set(map(len, columns))) > 1:
        raise InputError(
            "lab_page_outdated", "the station's model has changed; go back, and load the page again"
        )
    rows = [_typed_row(*row) for row in zip(*columns, strict=True) if any(row[3:])]
    if not rows:
        raise InputError("no_value_typed", "type at least one value")
    # The values have the unit and basis of the form's labels, unless it names another moisture.
    is_converted = "lab_moisture" in request.answers
    headers = [name if is_converted else it.header(name) for name, it in targets.items()]
    write_csv(text := io.StringIO(), ["sample", "date", "lot", *headers], rows)
    digest = files.keep(visit.services.store, text.getvalue().encode("utf-8-sig"))
    return common.start(visit, "lab", request, lab=Upload("typed.csv", digest))


@routes.form(f"{_LAB}/{{value}}/withdraw", role="manager", back=_LAB)
def withdraw(visit: Visit, form: FormData) -> str:
    place, by = common.addressed_place(visit), visit.account.name
    with visit.writing() as connection:
        if not (gone := lab_values.withdraw(connection, place, [visit.number("value")], by)):
            raise InputError("value_not_in_use", "that value is not in use")
        visit.audit(connection, "withdrew lab value", f"{place.title}: {gone[0]}", place.site)
    request = common.request_of(visit, "check", form)
    if request.active and not missing_extra():
        common.start(visit, "check", request)
    return f"Withdrew {gone[0]}. A model that has learnt it keeps it"


def _targets(visit: Visit, view: View) -> dict[str, models.Target]:
    """What the lab is to measure: the values of the station's model, or those for a first one."""
    own = common.present(visit, view)
    if record := models.load(view, own.place, own.active):
        return record.facts.fitted
    return first_model.targets(view, own.place) if own.collects else {}


def _awaited(
    view: View, own: Standing, targets: Collection[str], chosen: jobs.Job | None = None
) -> list[tuple[str, str, str]]:
    """The id, day and lot of each sample in the chosen or newest list that lacks a lab value."""
    lists = [chosen] if chosen else jobs.newest(view, own.place, 1, kind="select", state="done")
    is_analysed = lab_values.analysed(view, fleet.at_site(view, own), targets)
    return [
        (str(sample), str(parse_time(str(scanned)).astimezone().date()), "".join(map(str, lot)))
        for job in lists
        for sample, _, scanned, result, *lot in job.outcome.rows
        if not is_analysed(int(result or 0), str(sample))
    ]


def _typed_row(sample: str, day: str, lot: str, *cells: str) -> Sequence[Cell]:
    return [sample, day, lot, *(typed_number(cell, sample) if cell else None for cell in cells)]
