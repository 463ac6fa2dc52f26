"""Mends the sample id or product of a result or a lot by appending. What was first stays."""

import asyncio
from datetime import datetime
from itertools import islice, takewhile
from typing import NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from nirmill_agent.codes import CHECK_CELL_ID, plain_text, product_named, read_code
from nirmill_agent.model.harvest import harvest_of
from nirmill_agent.protocol.commands import CorrectCommand
from nirmill_agent.protocol.events import Correction, Event
from nirmill_agent.protocol.results import Rejudgement, Result
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.records.rows import Row, single_key
from nirmill_agent.station.acquisition.sample import Sample, Scans
from nirmill_agent.station.control.answers import Answer
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.lots import amending
from nirmill_agent.station.lots.matching import Label
from nirmill_agent.station.lots.record import LotRecord
from nirmill_agent.station.parts import Parts
from nirmill_drivers.driver import Reading
from nirmill_drivers.errors import InputError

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
# All the probes of a truck, and so few of a stream's scans that the next scan need not wait.
_RENAMED_AT_ONCE = 100


class _Mend(NamedTuple):
    sample: str | None
    product: str | None
    by: str
    why: str

    def __str__(self) -> str:
        return f"({self.by}: {self.why})"


async def correct(parts: Parts, command: CorrectCommand) -> Answer:
    ledger, products = parts.pit.ledger, parts.config.products
    code = read_code(command["sample"], products) if "sample" in command else {}
    product = command.get("product", code.get("product"))
    right = code.get("sample"), product and product_named(product, products)
    mend = _Mend(*right, command["by"].strip(), command["why"].strip())
    if not mend.by or not mend.why:
        raise InputError("a correction must say who made it, and why")
    if mend.sample == CHECK_CELL_ID:
        raise InputError("a sample cannot become a scan of the check cell; scan the cell again")
    ledger.restore()
    name = command.get("lot")
    lot = amending.find_only(ledger, plain_text(name, "a lot")) if name else None
    if lot and "seq" in command:
        mend = mend._replace(sample=lot.sample)
    if not (mend.sample or mend.product):
        raise InputError("give the right sample id, the right product, or both")
    if "seq" in command:
        journal = command.get("journal", parts.journal.current.id)
        return _correct_scan(
            parts, _holding_result(parts.journal, journal, command["seq"]), mend, lot
        )
    if lot is None:
        raise InputError("name the result by its seq, or a whole lot by its id")
    if mend.product is None:
        return await _rename_lot(parts, lot, mend)
    rows = list(islice(ledger.stored.scans(lot), _RENAMED_AT_ONCE))
    if lot.is_stream or not rows or lot.product == mend.product:
        raise InputError(f"{lot} is a stream, has no scans, or is {mend.product} already")
    return [_correct_scan(parts, row, mend, None) for row in rows][-1]


def _holding_result(journal: Journal, name: str, seq: int) -> Row:
    if (row := journal.result_at(name, seq)) is None:
        raise InputError(f"the station holds no result {seq} in journal {name}")
    if journal.volumes[name].origin != journal.origin:
        raise InputError(f"result {seq} was made under the station's former name")
    if later := row.replaced_by:
        raise InputError(f"result {later['seq']} holds in place of result {seq}; correct that one")
    return row


async def _rename_lot(parts: Parts, lot: LotRecord, mend: _Mend) -> Answer:
    """The lot keeps its key, its tags and its findings."""
    ledger = parts.pit.ledger
    message = f"{lot} is now sample {mend.sample} {mend}"
    former, from_seq = replace(lot), 1
    while True:
        scans = ledger.stored.scans(former, from_seq)
        own = takewhile(lambda row: row.message["seq"] <= max(former.scans), scans)
        rows = list(islice(own, _RENAMED_AT_ONCE)) if former.scans else []
        with ledger.changing() as change:
            change.events += [_id_event(parts.journal, row, mend) for row in rows]
            if from_seq == 1:
                why = f"the lot is now sample {mend.sample}, not {lot.sample or 'unnamed'} {mend}"
                amending.rename(ledger, lot, str(mend.sample), why)
        if len(rows) < _RENAMED_AT_ONCE:
            return message, ledger.reference(lot)
        from_seq = rows[-1].message["seq"] + 1
        await asyncio.sleep(0.001)


def _correct_scan(parts: Parts, row: Row, mend: _Mend, into: LotRecord | None) -> Answer:
    ledger, old, said = parts.pit.ledger, row.shown, []
    rescan = mend.product and _stored_sample(parts, row, mend.product, mend.sample)
    new = _judged_again(parts, old, rescan, mend) if rescan else old | {"sample": mend.sample}
    with ledger.changing(commits=not rescan) as change:
        if mend.sample:
            change.events.append(_id_event(parts.journal, row, mend))
            said.append(change.events[0]["message"])
        if rescan:
            said.append(
                f"result {old['seq']} was {mend.product}, not {old['product'] or 'unknown'} {mend}"
            )
        ledger.withdraw(single_key(old))
        if lot := amending.move(ledger, old, new, "; ".join(said), into):
            new["lot"] = lot.progress()
        if rescan:
            new = ledger.add_result(new, rescan.scans.spectrum)
    if rescan:
        said.append(f"result {new['seq']} holds in its place: {new['decision']}")
        parts.alarms.notice(
            "rejudged", "; ".join(said[-2:]), corrects=new["corrects"], seq=new["seq"]
        )
        said += new["reasons"][:1]
    data = ({"result": new} if rescan else {}) | (ledger.reference(lot) if lot else {})
    return "; ".join(said + [f"it is in {lot}"] * bool(lot)), data


def _id_event(journal: Journal, row: Row, mend: _Mend) -> Event:
    result, old = row.message, row.sample
    revision = max((event["correction"]["revision"] for event in row.corrections), default=0)
    message = f"result {result['seq']} is now sample {mend.sample}, not {old or 'unnamed'} {mend}"
    event = journal.draft_event("correction", "sample_id", message)
    event["correction"] = Correction(
        journal=result["journal"],
        seq=result["seq"],
        time=result["time"],
        revision=revision + 1,
        old_sample=old,
        sample=str(mend.sample),
        by=mend.by,
        why=mend.why,
    )
    return event


def _stored_sample(parts: Parts, row: Row, product: str, sample_id: str | None) -> Sample:
    """Return a result's scan as it was acquired, but for ``product``."""
    result: Result = row.message
    seq = result["seq"]
    if result.get("kind") == "check":
        raise InputError(f"result {seq} is a scan of the check cell, which has no product")
    if product == result["product"] and result["status"] == "ok":
        raise InputError(f"result {seq} was judged as {product} already")
    spectrum = parts.journal.spectrum_of(row)
    if not spectrum["absorbance"]:
        raise InputError(f"the spectrum of result {seq} is lost; scan the sample again")
    # No other product mends an expired reference or a doubt about the id.
    reasons = result.get("scan_reasons", [])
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
    return Sample(
        scans=scans,
        label=Label(sample_id or row.sample, product, result.get("tags", {})),
        time=time,
        is_history=True,
        reading=Reading(scans.wavelengths_nm, scans.mean, columns=columns),
        state={},
    )


def _stated_harvest(parts: Parts, result: Result, time: datetime) -> str:
    """Return the result's harvest, unless that only followed from the wrong product."""
    wrong = parts.config.products.get(result["product"] or "")
    harvest = result.get("harvest", "")
    return "" if harvest == harvest_of(wrong and wrong.harvest, time) else harvest


def _judged_again(parts: Parts, result: Result, sample: Sample, mend: _Mend) -> Result:
    was = Rejudgement(
        journal=result["journal"], seq=result["seq"], time=result["time"], by=mend.by, why=mend.why
    )
    origin = {"instrument": result["instrument"], "clock_synced": result["clock_synced"]}
    place = {"journal": parts.journal.current.id, "seq": parts.journal.next_seq}
    return cast(Result, parts.pipeline.analyse(sample) | origin | place | {"corrects": was})
