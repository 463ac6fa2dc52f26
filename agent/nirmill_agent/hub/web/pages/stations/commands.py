"""Carries an operator's command to a station, and says what became of it."""

import asyncio
import time
from typing import Any, Literal, NamedTuple

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from nirmill_agent.codes import plain_tags
from nirmill_agent.hub.web.display.language import _
from nirmill_agent.hub.web.display.stations import Station
from nirmill_agent.hub.web.display.text import sentence
from nirmill_agent.hub.web.display.wording import look_of
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.stations.lookup import addressed_station
from nirmill_agent.mqtt import BrokerError
from nirmill_agent.mqtt.command_client import Address
from nirmill_agent.protocol.commands import COMMANDS, Reply, new_command
from nirmill_agent.protocol.results import Result
from nirmill_agent.protocol.wire import MessageError, decode, encode
from nirmill_agent.results.entered import Entered
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

routes = Routes()

# A scan that starts long after the button was pressed may meet another sample.
_EXPIRY_S = 25.0
_REPLY_S = 90.0
_TAG, _LAB, _GRADE = "tag:", "lab:", "grade:"


class Answer(NamedTuple):
    """After "unknown", the station may or may not have done it."""

    outcome: Literal["done", "refused", "unknown"]
    message: str


@routes.answer("/stations/{site}/{station}/{command}", role="operator", method="POST")
async def command(visit: Visit) -> Response:
    name = visit.params["command"]
    if name not in COMMANDS or not COMMANDS[name].is_operators:
        raise HTTPException(404, Problem("no_such_command", "There is no such command."))
    try:
        fields = msgspec.json.decode(await visit.request.body(), type=dict[str, Any])
    except (ValueError, RecursionError):
        raise HTTPException(
            400, Problem("command_not_json", "A command must be a JSON object.")
        ) from None
    try:
        answer = await _ask(visit, name, fields)
    except (InputError, BrokerError) as error:
        answer = Answer("refused", sentence(error.problem))
    return JSONResponse({"ok": answer.outcome == "done", **answer._asdict()})


def scan_message(result: Result) -> str:
    """The station calls any usable scan "ok", and a probe's own decision is not its load's."""
    sample, lot = result["sample"] or _("the sample"), result.get("lot")
    if lot is None:
        return _("Scanned {id}: {decision}.", id=sample, decision=look_of(result).word)
    if lot["closed"]:
        return _("Scanned {id}, which completes the lot.", id=sample)
    advice = _("Next, {advice}.", advice=Problem.within(lot, "advice")) if lot["needed"] else ""
    return " ".join([_("Scanned {id}.", id=sample), advice]).rstrip()


async def _ask(visit: Visit, name: str, fields: dict[str, Any]) -> Answer:
    station, arguments = await run_in_threadpool(_prepare, visit, name, fields)
    address = Address(station.site, station.name)
    reply = visit.services.commands.send(address, name, arguments, station.health, _EXPIRY_S)
    try:
        return _answer(name, await asyncio.wait_for(asyncio.wrap_future(reply), _REPLY_S))
    except TimeoutError:
        return Answer("unknown", _("The station did not answer. Look at its latest result."))


def _prepare(visit: Visit, name: str, fields: dict[str, Any]) -> tuple[Station, dict[str, Any]]:
    station = visit.read(addressed_station)
    if station.why_no_commands or not station.health:
        raise InputError(station.why_no_commands)
    # The page says when it last heard from the hub, so a request that was held up shows its age.
    if visit.params.get("seen") and time.time() - visit.number("seen") > _EXPIRY_S:
        raise InputError("command_held_up", "it took too long to reach the hub; try again")
    fields = _with_tags(fields)
    if "tags" in fields and "sample" not in fields and not station.waiting_sample:
        raise InputError(
            "tags_without_id",
            "supplier, ticket and tonnes belong to a load; enter its id with them",
        )
    if name in ("correct", "settle"):
        fields["by"] = _author(visit, fields.get("by"))
    if name == "settle":
        fields = _as_settlement(visit, fields)
    arguments = _checked(name, fields)
    told = [*arguments.items(), *arguments.get("tags", {}).items()]
    detail = "; ".join(
        f"{key} {value}" for key, value in told if key not in ("by", "tags", "overrule")
    )
    with visit.writing() as connection:
        detail = f"{station.name}: {detail}".removesuffix(": ")
        visit.audit(connection, f"sent {name}", detail, station.site)
    return station, arguments


def _with_tags(fields: dict[str, Any]) -> dict[str, Any]:
    tags = {key.removeprefix(_TAG): text for key, text in fields.items() if key.startswith(_TAG)}
    plain = plain_tags({name: str(text) for name, text in tags.items()})
    return fields | ({"tags": plain} if plain else {})


def _as_settlement(visit: Visit, fields: dict[str, Any]) -> dict[str, Any]:
    """The form's one choice is a decision, or a grade after its prefix."""
    ruling = str(fields.get("ruling", ""))
    if ruling.startswith(_GRADE):
        fields["grade"] = ruling.removeprefix(_GRADE)
    elif ruling:
        fields["decision"] = ruling
    typed = {key.removeprefix(_LAB): it for key, it in fields.items() if key.startswith(_LAB)}
    lab = {name: Entered().read(name, str(text)) for name, text in typed.items()}
    may_overrule = bool(fields.get("overrule")) and visit.account.may("manager")
    return fields | {"overrule": may_overrule} | ({"lab": lab} if lab else {})


def _author(visit: Visit, typed: object) -> str:
    """A typed name counts only on a hub without accounts."""
    return f"{typed}" if typed and visit.account.kind == "local" else visit.account.name


def _checked(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Keep only the fields that the command has, and none that only the hub may set."""
    envelope = new_command(None)
    try:
        checked: Any = decode(encode(fields | envelope), COMMANDS[name].shape)
    except MessageError:
        raise InputError(
            "command_incomplete", "fill in each field, with at most 256 characters"
        ) from None
    return {key: value for key, value in checked.items() if key not in (*envelope, "clock")}


def _answer(name: str, reply: Reply) -> Answer:
    if reply["ok"] and name == "scan" and "result" in reply["data"]:
        result = decode(encode(reply["data"]["result"]), Result)
        if result.get("kind") != "check":
            return Answer("done", scan_message(result))
    return Answer("done" if reply["ok"] else "refused", sentence(Problem.within(reply)))
