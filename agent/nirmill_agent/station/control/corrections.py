"""Corrects the sample id or product of a result or a lot. It appends, and overwrites nothing."""

import asyncio
from datetime import datetime
from itertools import islice
from typing import NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from nirmill_agent.codes import CHECK_CELL_ID, plain_text, product_named, read_code
from nirmill_agent.model.harvest import When
from nirmill_agent.protocol.commands import CorrectCommand
from nirmill_agent.protocol.results import Correction, Event, Rejudgement, Result, reasons_of
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.records.rows import Row, single_key
from nirmill_agent.results.lots.record import LotRecord
from nirmill_agent.results.wording import OUTCOMES
from nirmill_agent.station.acquisition.sample import Sample, Scans
from nirmill_agent.station.control.gate import Answer
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.lots import amending
from nirmill_agent.station.lots.matching import Label
from nirmill_agent.station.parts import Parts
from nirmill_drivers.driver import Reading
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

# Results of 0.1.0 do not set apart the reasons that lie in the scan. These are how they begin.
_OLD_SCAN_REASONS = (
    "the white reference",
    "the dark reference",
    "the references",
    "the detector",
    "too little light",
    "the white tile",
    "the repeats differ by",
)
# A truck's probes fit one transaction. A stream's take several, so that scanning need not wait.
_RENAMED_AT_ONCE = 100
_BETWEEN_BATCHES_S = 0.005
_UNNAMED = Problem("unnamed", "unnamed")


class _Change(NamedTuple):
    """The right sample id and product, either of which may be left as it is."""

    sample: str | None
    product: str | None
    by: str
    why: str

    def signed(self, words: Problem) -> Problem:
        return Problem("signed", "{change} ({by}: {why})", change=words, by=self.by, why=self.why)


async def correct(parts: Parts, command: CorrectCommand) -> Answer:
    ledger, products = parts.pit.ledger, parts.pit.products
    code = read_code(command["sample"], products) if "sample" in command else {}
    product = command.get("product", code.get("product"))
    right = code.get("sample"), product and product_named(product, products)
    change = _Change(*right, command["by"].strip(), command["why"].strip())
    if not change.by or not change.why:
        raise InputError("correction_unsigned", "a correction must say who made it, and why")
    if change.sample == CHECK_CELL_ID:
        raise InputError(
            "sample_to_check_cell",
            "a sample cannot become a scan of the check cell; scan the cell again",
        )
    # A probe that was stored after the correction would begin a second lot with the same weight.
    await parts.pipeline.store_waiting()
    ledger.restore()
    name = plain_text(command["lot"], Problem("a_lot", "lot")) if "lot" in command else None
    lot = amending.only(amending.called(ledger, name), name) if name else None
    if lot and "seq" in command:
        if change.sample and not lot.is_named(change.sample):
            raise InputError(
                "sample_and_lot",
                "with a seq, give either the sample id or the lot that it moves to",
            )
        change = change._replace(sample=lot.sample)
    if not (change.sample or change.product):
        raise InputError("empty_correction", "give the right sample id, the right product, or both")
    if "seq" in command:
        row = _holding_result(parts.journal, command.get("journal"), command["seq"])
        rescan = _stored_sample(parts, row, change) if change.product else None
        return _correct_scan(parts, row, rescan, change, into=lot)
    if lot is None:
        raise InputError(
            "nothing_to_correct", "name the result by its seq, or a whole lot by its id"
        )
    lot = amending.versions(ledger, lot)[-1]
    # Under the wrong id, these could be given another load's lab values.
    replaced = ledger.stored.replaced_probes(lot) if change.sample and lot.retests else []
    renamed = [_id_event(parts.journal, row, change, lot=lot.id) for row in replaced]
    if change.product is None:
        return await _rename_lot(parts, lot, change, renamed)
    rows = [] if lot.is_stream else list(ledger.stored.scans(lot))
    if len(rows) < max(len(lot.scans), 1) or lot.product == change.product:
        raise InputError(
            "product_not_correctable",
            "{lot} is {product} already, is a stream, or lacks its scans",
            lot=lot,
            product=change.product,
        )
    # Whatever may be refused comes before anything is recorded.
    rescans = [(row, _stored_sample(parts, row, change)) for row in rows]
    answers = [_correct_scan(parts, *each, change, is_whole=True) for each in rescans]
    parts.journal.add_events(renamed)
    return answers[-1]


def _holding_result(journal: Journal, name: str | None, seq: int) -> Row:
    name = name or journal.current.id
    if (row := journal.result_at(name, seq)) is None:
        raise InputError(
            "result_not_held",
            "the station holds no result {seq} in journal {name}",
            seq=seq,
            name=name,
        )
    if journal.volumes[name].origin != journal.origin:
        raise InputError(
            "result_of_former_name",
            "result {seq} was made under the station's former name",
            seq=seq,
        )
    if later := row.replaced_by:
        raise InputError(
            "result_replaced",
            "result {later_seq} holds in place of result {seq}; correct that one",
            later_seq=later["seq"],
            seq=seq,
        )
    return row


async def _rename_lot(parts: Parts, lot: LotRecord, change: _Change, also: list[Event]) -> Answer:
    """The lot keeps its key, its tags and its findings. The events in ``also`` go with it."""
    ledger, former = parts.pit.ledger, replace(lot)

    def events_from(seq: int) -> list[Event]:
        rows = islice(ledger.stored.scans(former, seq), _RENAMED_AT_ONCE) if former.scans else ()
        return [_id_event(parts.journal, row, change, lot=lot.id) for row in rows]

    old = former.sample or _UNNAMED
    why = change.signed(
        Problem("lot_renamed", "the lot is now sample {id}, not {old}", id=change.sample, old=old)
    )
    with ledger.changing(also + (events := events_from(1))):
        amending.rename(ledger, lot, str(change.sample), why)
    while events and (events := events_from(events[-1]["correction"]["seq"] + 1)):
        parts.journal.add_events(events)
        await asyncio.sleep(_BETWEEN_BATCHES_S)
    said = Problem("renamed", "{lot} is now sample {id}", lot=former, id=change.sample)
    return change.signed(said), ledger.reference(lot)


def _correct_scan(
    parts: Parts,
    row: Row,
    rescan: Sample | None,
    change: _Change,
    into: LotRecord | None = None,
    is_whole: bool = False,
) -> Answer:
    ledger, old = parts.pit.ledger, row.shown
    new = _judged_again(parts, old, rescan, change) if rescan else old | {"sample": change.sample}
    events = [_id_event(parts.journal, row, change)] if change.sample else []
    judged = Problem(
        "was_other_product",
        "result {seq} was {product}, not {old}",
        seq=old["seq"],
        product=change.product,
        old=old["product"] or Problem("unknown", "unknown"),
    )
    said = [*map(Problem.within, events)] + ([change.signed(judged)] if rescan else [])
    with ledger.changing(events, commits=not rescan):
        ledger.withdraw(single_key(old))
        if lot := amending.move(ledger, row, new, Problem.joined("; ", said), into, is_whole):
            for event in events:
                event["correction"]["lot"] = lot.id
        new = ledger.add_result(new, rescan.scans.spectrum) if rescan else new
    data = ledger.reference(lot) if lot else {}
    if rescan:
        holds = Problem(
            "holds_instead",
            "result {seq} holds in its place: {decision}",
            seq=new["seq"],
            decision=OUTCOMES[new["decision"]],
        )
        said[-1] = Problem.joined("; ", [said[-1], holds])
        parts.alarms.notice("rejudged", said[-1], corrects=new["corrects"], seq=new["seq"])
        said, data = said + reasons_of(new)[:1], data | {"result": new}
    said += [Problem("now_in_lot", "it is in {lot}", lot=lot)] if lot else []
    return Problem.joined("; ", said), data


def _id_event(journal: Journal, row: Row, change: _Change, lot: str | None = None) -> Event:
    result, old = row.message, row.sample
    revision = max((event["correction"]["revision"] for event in row.corrections), default=0)
    message = Problem(
        "result_renamed",
        "result {seq} is now sample {id}, not {old}",
        seq=result["seq"],
        id=change.sample,
        old=old or _UNNAMED,
    )
    event = journal.draft_event("correction", "sample_id", change.signed(message))
    event["correction"] = Correction(
        journal=result["journal"],
        seq=result["seq"],
        time=result["time"],
        revision=revision + 1,
        old_sample=old,
        sample=str(change.sample),
        by=change.by,
        why=change.why,
    )
    if lot:
        event["correction"]["lot"] = lot
    return event


def _stored_sample(parts: Parts, row: Row, change: _Change) -> Sample:
    """Return a result's scan as it was acquired, but for the right product."""
    result: Result = row.message
    seq, product = result["seq"], change.product
    if result.get("kind") == "check":
        raise InputError(
            "check_scan_has_no_product",
            "result {seq} is a scan of the check cell, which has no product",
            seq=seq,
        )
    if product == result["product"] and result["status"] == "ok":
        raise InputError(
            "judged_so_already",
            "result {seq} was judged as {product} already",
            seq=seq,
            product=product,
        )
    spectrum = parts.journal.spectrum_of(row)
    if not spectrum["absorbance"]:
        raise InputError(
            "spectrum_lost", "the spectrum of result {seq} is lost; scan the sample again", seq=seq
        )
    # An expired reference or a doubt about the id stands under any product.
    reasons: list[str] = [it for it in reasons_of(result) if it in result.get("scan_reasons", ())]
    if "decision" not in result:
        reasons = [each for each in result["reasons"] if each.startswith(_OLD_SCAN_REASONS)]
    scans = Scans(
        np.array(spectrum["wavelengths_nm"]),
        np.array(spectrum.get("repeats", [spectrum["absorbance"]]), dtype=np.float64),
        serial=result["instrument"]["serial"],
        simulated=result["simulated"],
        reference=result["reference"],
        faults=reasons if result["status"] == "invalid" else [],
        doubts=reasons,
    )
    time = parse_time(result["time"])
    columns = {"harvest": _stated_harvest(parts, result, time)}
    lot = amending.holder(parts.pit.ledger, row)
    return Sample(
        scans=scans,
        label=Label(
            change.sample or row.sample, product, lot.tags if lot else result.get("tags", {})
        ),
        time=time,
        is_history=True,
        reading=Reading(scans.wavelengths_nm, scans.mean, columns=columns),
        state={},
    )


def _stated_harvest(parts: Parts, result: Result, time: datetime) -> str:
    """Return the result's harvest, unless that only followed from the wrong product."""
    wrong = parts.pit.products.get(result["product"] or "")
    harvest = result.get("harvest", "")
    day = time.astimezone().date()
    return "" if harvest == (wrong.when(day) if wrong else When(day=day)).name else harvest


def _judged_again(parts: Parts, result: Result, sample: Sample, change: _Change) -> Result:
    was = Rejudgement(
        journal=result["journal"],
        seq=result["seq"],
        time=result["time"],
        by=change.by,
        why=change.why,
    )
    origin = {"instrument": result["instrument"], "clock_synced": result["clock_synced"]}
    place = {"journal": parts.journal.current.id, "seq": parts.journal.next_seq}
    return cast(Result, parts.pipeline.analyse(sample) | origin | place | {"corrects": was})
