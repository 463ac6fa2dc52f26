"""The one handler of commands, whether they come over MQTT or the local socket."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from nirmill_agent.codes import CHECK_CELL_ID, REASON, SAMPLE_ID, plain_tags, plain_text, tag_name
from nirmill_agent.protocol.commands import (
    COMMANDS,
    ChunkCommand,
    CloseCommand,
    Command,
    CorrectCommand,
    FetchCommand,
    Identified,
    LabelCommand,
    PushCommand,
    ReferenceCommand,
    ReplayCommand,
    Reply,
    ScanCommand,
    SettleCommand,
    TagCommand,
)
from nirmill_agent.protocol.results import reasons_of
from nirmill_agent.protocol.wire import decode
from nirmill_agent.results.lots.record import LotRecord
from nirmill_agent.results.wording import OUTCOMES, lot_text, outcome_text
from nirmill_agent.station.control.corrections import correct
from nirmill_agent.station.control.gate import Answer, Gate, RefusalError
from nirmill_agent.station.control.installer import Installer
from nirmill_agent.station.health import health_of
from nirmill_agent.station.lots import amending
from nirmill_agent.station.lots.matching import Request
from nirmill_agent.station.parts import Parts
from nirmill_drivers.errors import InputError, NirmillError
from nirmill_drivers.problems import Problem

log = logging.getLogger(__name__)


class Commands:
    def __init__(self, parts: Parts, installer: Installer) -> None:
        self._parts = parts
        self._gate = Gate(parts)
        self._handlers: dict[type, Callable[[Any], Awaitable[Answer]]] = {
            ReplayCommand: self._replay,
            ScanCommand: self._scan,
            LabelCommand: self._label,
            TagCommand: self._tag,
            CloseCommand: self._close,
            ReferenceCommand: self._reference,
            CorrectCommand: partial(correct, parts),
            SettleCommand: self._settle,
            PushCommand: installer.offer,
            ChunkCommand: installer.chunk,
            FetchCommand: installer.fetch,
        }

    async def handle(self, name: str, payload: bytes, is_remote: bool) -> Reply | None:
        """Run a command. One too malformed to have an id gets no reply."""
        try:
            command_id = decode(payload, Identified)["id"]
        except InputError as error:
            log.info("ignored a %s command: %s", name, error)
            return None
        try:
            message, data = await self._run(name, payload, is_remote)
        except (NirmillError, OSError) as error:
            data = error.data if isinstance(error, RefusalError) else {}
            why = Problem.of(error)
            return Reply(id=command_id, ok=False, message=why, problem=why.stated, data=data)
        said = Problem.of(message)
        return Reply(id=command_id, ok=True, message=said, problem=said.stated, data=data)

    async def _run(self, name: str, payload: bytes, is_remote: bool) -> Answer:
        if name == "status" and not is_remote:
            config, range_nm = self._parts.config, self._parts.optics.range_nm
            local = {"range_nm": range_nm, "modbus": config.modbus, "configuration": config.digest}
            return "running", {"health": health_of(self._parts), **local}
        if name not in COMMANDS:
            raise InputError(
                "unknown_command",
                "there is no command {name!r}; use {commands}",
                name=name,
                commands=", ".join(COMMANDS),
            )
        shape = COMMANDS[name].shape
        command: Command = decode(payload, shape)
        if is_remote:
            self._gate.admit_remote(name, command)
        if self._gate.is_new(name, command["id"]):
            return await self._handlers[shape](command)
        if shape is LabelCommand:
            return self._next_load(None, is_repeat=True)
        raise InputError(
            "command_repeated", "this command was already received; give each one a new id"
        )

    async def _replay(self, command: ReplayCommand) -> Answer:
        journal = self._parts.journal
        name = command.get("journal", journal.current.id)
        if name not in journal.volumes:
            raise InputError(
                "no_such_journal",
                "the station holds no journal {name}; health lists those it has",
                name=name,
            )
        volume, stream = journal.volumes[name], command.get("stream", "results")
        first, last = command["from_seq"], min(command.get("to_seq", 2**53), volume.newest[stream])
        missing = journal.missing(volume, stream, first, last)
        self._parts.backlog.request(name, stream, first, last)
        count = max(0, last - first + 1) - sum(high - low + 1 for low, high in missing)
        return f"replaying {count} {stream}", {
            "journal": name,
            "stream": stream,
            "missing": missing,
        }

    async def _scan(self, command: ScanCommand) -> Answer:
        request = self._request(command)
        if command.get("check"):
            request = request._replace(sample=CHECK_CELL_ID)
        result, chart = await self._parts.pipeline.scan(request)
        status = Problem(
            "result_is",
            "result {seq} is {status}",
            seq=result["seq"],
            status="ok" if result["status"] == "ok" else OUTCOMES[result["status"]],
        )
        lot = [lot_text(result["lot"])] if "lot" in result else []
        message = chart or Problem.joined("; ", [status, *reasons_of(result), *lot])
        return message, {"result": result}

    async def _label(self, command: LabelCommand) -> Answer:
        request = self._request(command)
        if request == Request():
            raise InputError("empty_label", "give a product, a sample id, or both")
        once, retest = command.get("once", False), command.get("retest", False)
        if retest and request.sample in (None, CHECK_CELL_ID):
            raise InputError("retest_without_id", "a retest needs the sample id of its lot")
        lot = await self._parts.pipeline.label(request._replace(once=once, retest=retest))
        # An id whose lot is finished only passes on its tags, and names no next load.
        is_aside = lot is not None and lot is not self._parts.pit.entered
        message, data = self._next_load(lot, once and bool(lot and (lot.scans or is_aside)))
        if lot and is_aside:
            aside = Problem("not_entered_again", "it is not entered again, which takes a retest")
            return Problem.joined("; ", [_tags_text(lot), aside]), data | {"tags": lot.tags}
        if lot and request.sample and lot.revision and not lot.is_changed:
            again = (
                Problem("retest_of", "a retest of {lot}", lot=lot)
                if retest
                else Problem("further_probes_for", "further probes for {lot}", lot=lot)
            )
            message = Problem.joined("; ", [message, again])
        return message, data

    async def _tag(self, command: TagCommand) -> Answer:
        tags = dict.fromkeys(map(tag_name, command["tags"]), "") | plain_tags(command["tags"])
        if not tags:
            raise InputError("no_tags", "give at least one tag")
        ledger = self._parts.pit.ledger
        with ledger.changing():
            lot = amending.find(ledger, plain_text(command["sample"], SAMPLE_ID), tags)
            amending.tag(ledger, lot, tags)
        return _tags_text(lot), ledger.reference(lot) | {"tags": lot.tags}

    async def _settle(self, command: SettleCommand) -> Answer:
        ledger = self._parts.pit.ledger
        command["sample"] = plain_text(command["sample"], SAMPLE_ID)
        command["by"] = plain_text(command["by"], Problem("your_name", "your name"))
        command["why"] = plain_text(command["why"], REASON)
        with ledger.changing():
            lot = amending.settle(ledger, command)
        assert lot.summary
        outcome = outcome_text(lot.summary)
        message = Problem("lot_settled", "{lot} is settled: {outcome}", lot=lot, outcome=outcome)
        return message, ledger.reference(lot)

    def _request(self, command: LabelCommand | ScanCommand) -> Request:
        return self._parts.pit.request(
            command.get("product"), command.get("sample"), command.get("tags", {})
        )

    def _next_load(self, lot: LotRecord | None, is_repeat: bool) -> Answer:
        pit = self._parts.pit
        product, sample = pit.product, pit.next_sample
        tags = pit.entered.tags if pit.entered else {}
        message = Problem(
            "next_load",
            "product: {product}; next sample: {id}",
            product=product or Problem("none", "none"),
            id=sample or Problem("no_id", "no id"),
        )
        data = {"product": product, "sample": sample, "tags": tags, "repeat": is_repeat}
        data |= pit.ledger.reference(lot) if lot else {}
        repeat = Problem("already_done", "already done; {problem}", problem=message)
        return repeat if is_repeat else message, data

    async def _close(self, command: CloseCommand) -> Answer:
        progress = self._parts.pit.close(command.get("sample"))
        return lot_text(progress), {"lot": progress}

    async def _reference(self, command: ReferenceCommand) -> Answer:
        subject, new_lamp = command.get("subject", "white"), command.get("new_lamp", False)
        message = await self._parts.pipeline.take_reference(subject, new_lamp)
        return message, {"reference": self._parts.optics.references.id}


def _tags_text(lot: LotRecord) -> Problem:
    """Where entered values bear on the lot, this also says how it stands now."""
    listed = ", ".join(f"{name}={value}" for name, value in lot.tags.items())
    said = [
        Problem(
            "has_tags", "{lot} has {tags}", lot=lot, tags=listed or Problem("untagged", "no tags")
        )
    ]
    if lot.closed_by and lot.summary and lot.rules and lot.rules.of_load:
        said += [outcome_text(lot.summary), *reasons_of(lot.summary)[:1]]
    return Problem.joined("; ", said)
