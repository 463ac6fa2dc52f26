"""The first page of `nirmill start`: it fills in the station's file, and guides the references."""

import os
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from starlette.datastructures import FormData
from starlette.responses import RedirectResponse, Response

from nirmill_agent.codes import MAX_PRODUCT_LENGTH, plain_text
from nirmill_agent.files import replacing
from nirmill_agent.hub.store import sites
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.web.display.language import _
from nirmill_agent.hub.web.display.stations import Station
from nirmill_agent.hub.web.display.text import path
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes, text_of
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.stations.lookup import known_station
from nirmill_agent.protocol.wire import is_name
from nirmill_agent.results.rules import MOST_PROBES
from nirmill_drivers.driver import Context as DriverContext
from nirmill_drivers.errors import InputError
from nirmill_drivers.instruments import create_driver, finding
from nirmill_drivers.problems import Problem
from nirmill_drivers.simulator import MATERIALS
from nirmill_drivers.spectra import Quantity

routes = Routes()

_MAKES = {"nirscan": "NIRscan / InnoSpectra", "nirone": "NIRONE", "ocean": "Ocean Optics"}
_MAX_SITE_LENGTH = 64
#: The simulator is a station of its own, so that nothing of it can reach a real one's record.
_SIMULATOR, _FIRST_STATION = "simulator", "intake-1"


@routes.answer("/", role="viewer")
def home(visit: Visit) -> Response:
    if station := visit.read(_station):
        return RedirectResponse(path("stations", station.site, station.name), 303)
    is_set_up = "instrument" in _station_table(visit)
    return RedirectResponse("/set-up/instrument" if is_set_up else "/set-up", 303)


@routes.page("/set-up", "set_up", role="manager", menu=lambda: _("Set-up"))
def set_up_page(visit: Visit, view: View) -> Context:
    """The form comes back here with what was typed, if it is refused."""
    table = _station_table(visit)
    typed = {"mill": sites.settings_of(view, table["site"]).mill} if "site" in table else {}
    typed["material"] = "wheat"
    instrument = table.get("instrument", {})
    typed |= {key: str(value) for key, value in instrument.items()}
    typed["source"] = "serial" if "port" in instrument else instrument.get("driver", "")
    return {
        "typed": typed | visit.request.session.pop("set_up", {}),
        "is_new": "site" not in table,
        "found": {driver: _MAKES[driver] for driver in finding.usb_drivers()},
        "ports": finding.serial_ports(),
        "names": _MAKES,
        "quantities": [each.value for each in Quantity],
        "materials": [each.value for each in MATERIALS],
        "most_probes": MOST_PROBES,
    }


@routes.form("/set-up", role="manager", back="/set-up")
def set_up(visit: Visit, form: FormData) -> Response:
    visit.request.session["set_up"] = {name: text_of(form, name)[:200] for name in list(form)[:10]}
    file, table = _station_file(visit), _station_table(visit)
    mill = plain_text(text_of(form, "mill"), Problem("mills_name", "the mill's name"), 120)
    instrument = _instrument(form, file.parent)
    site = str(table.get("site") or _site_of(mill))
    is_simulated = instrument["driver"] == "simulated"
    station = table.get("station") or _SIMULATOR
    if is_simulated or station == _SIMULATOR:
        station = _SIMULATOR if is_simulated else _FIRST_STATION
    if "products" not in table:
        table["products"] = _first_product(form)
    if is_simulated:
        probes = (it.get("lot", {}).get("scans", 1) for it in table["products"].values())
        instrument["probes"] = next(probes, 1)
    table.update(site=site, station=station, data_dir=station, remote_commands=True)
    table["instrument"] = instrument
    is_watched = instrument["driver"] == "folder"
    table.setdefault("scan", {})["trigger"] = "interval" if is_watched else "command"
    with visit.writing() as connection:
        settings = sites.settings_of(View(connection), site)
        sites.save(connection, settings._replace(mill=mill))
        detail = f"{mill}: {station}, {', '.join(map(str, instrument.values()))}"
        visit.audit(connection, "set up", detail, site)
    file.with_name("station.fault").unlink(missing_ok=True)
    with replacing(file) as scratch:
        scratch.write_text(tomlkit.dumps(table), encoding="utf-8")
    del visit.request.session["set_up"]
    return RedirectResponse("/set-up/instrument", 303)


@routes.page("/set-up/instrument", "set_up_instrument", role="operator", live=True)
def set_up_instrument_page(visit: Visit, view: View) -> Context:
    station, table, fault = _station(visit, view), _station_table(visit), None
    with suppress(OSError):
        fault = _station_file(visit).with_name("station.fault").read_text(encoding="utf-8")
    instrument = table.get("instrument", {})
    health = station.health if station and station.record.online else None
    is_current = health and health["instrument"]["driver"] == instrument.get("driver")
    return {
        "health": health if is_current else None,
        "alarms": station.alarms if station and is_current else [],
        "fault": fault,
        "instrument": instrument,
        "folder": _station_file(visit).absolute().parent,
        "url": path("stations", table.get("site"), table.get("station")),
    }


def _station_file(visit: Visit) -> Path:
    assert visit.services.setup.station_file
    return visit.services.setup.station_file


def _station_table(visit: Visit) -> Any:
    """Read with tomlkit, so that writing it back keeps the comments that someone has added."""
    try:
        return tomlkit.parse(_station_file(visit).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(Problem.at(_station_file(visit), str(error))) from None


def _station(visit: Visit, view: View) -> Station | None:
    table = _station_table(visit)
    return known_station(visit, view, str(table.get("site")), str(table.get("station")))


def _site_of(mill: str) -> str:
    """A site is part of MQTT topics and of addresses, so it is the name in plain letters."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", mill).casefold())
    site = "-".join(words)[:_MAX_SITE_LENGTH].strip("-")
    return site if is_name(site) else "mill"


def _first_product(form: FormData) -> dict[str, Any]:
    what, probes = Problem("the_product", "the product"), text_of(form, "probes")
    name = plain_text(text_of(form, "product"), what, MAX_PRODUCT_LENGTH)
    if not (probes.isdecimal() and len(probes) < 4 and 1 <= int(probes) <= MOST_PROBES):
        raise InputError("bad_probes", "a load takes 1 to {most} scans", most=MOST_PROBES)
    return {name: {"lot": {"scans": int(probes)}}}


def _instrument(form: FormData, folder: Path) -> dict[str, Any]:
    driver, options = text_of(form, "source"), dict[str, Any]()
    if driver == "serial":
        driver = text_of(form, "driver")
        options["port"] = plain_text(text_of(form, "port"), Problem("the_port", "the port"))
    elif driver == "simulated":
        options = {"material": text_of(form, "material"), "lab_file": "simulated-lab.csv"}
    elif driver == "folder":
        options["path"] = plain_text(
            text_of(form, "path"), Problem("the_folder", "the folder"), 1000
        )
        options |= {"quantity": quantity} if (quantity := text_of(form, "quantity")) else {}
        if not os.path.isdir(folder / os.path.expanduser(options["path"])):  # noqa: PTH111, PTH112
            raise InputError("no_watched_folder", "{path} is no folder here", path=options["path"])
    if driver not in (*_MAKES, "folder", "simulated"):
        raise InputError("no_instrument_chosen", "choose where the scans come from")
    create_driver(driver, options, DriverContext(folder))
    return {"driver": driver, **options}
