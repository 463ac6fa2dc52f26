"""Mends a result's sample id or product by appending. The first result always stays."""

from datetime import datetime
from typing import cast

import numpy as np

from nirmill_agent.codes import CHECK_CELL_ID, product_named, read_code
from nirmill_agent.model.harvest import harvest_of
from nirmill_agent.protocol.commands import CorrectCommand
from nirmill_agent.protocol.events import Correction
from nirmill_agent.protocol.results import Rejudgement, Result
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.records.rows import Row
from nirmill_agent.station.acquisition.sample import Sample, Scans
from nirmill_agent.station.control.answers import Answer
from nirmill_agent.station.journal.journal import Journal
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


def correct(parts: Parts, command: CorrectCommand) -> Answer:
    journal, products = parts.journal, parts.config.products
    row = _holding_result(journal, command.get("journal", journal.current.id), command["seq"])
    result = row.message
    by, why = command["by"].strip(), command["why"].strip()
    if not by or not why:
        raise InputError("a correction must say who made it, and why")
    code = read_code(command["sample"], products) if "sample" in command else {}
    sample, product = code.get("sample"), command.get("product", code.get("product"))
    if sample is None and product is None:
        raise InputError("give the right sample id, the right product, or both")
    if sample == CHECK_CELL_ID:
        raise InputError("a sample cannot become a scan of the check cell; scan the cell again")
    # Whatever may be refused comes before anything is recorded.
    rescan = None if product is None else _stored_sample(parts, row, product, sample)
    messages = [_correct_id(parts, row, sample, by, why)] if sample else []
    if rescan is None:
        return messages[0], {}
    new = _judge_again(parts, result, rescan, by, why)
    message = (
        f"result {result['seq']} was {new['product']}, not {result['product'] or 'unknown'} "
        f"({by}: {why}); result {new['seq']} holds in its place: {new['decision']}"
    )
    parts.alarms.notice("rejudged", message, corrects=new["corrects"], seq=new["seq"])
    return "; ".join([*messages, message, *new["reasons"][:1]]), {"result": new}


def _holding_result(journal: Journal, name: str, seq: int) -> Row:
    volume = journal.volumes.get(name)
    row = journal.result_from(volume, seq) if volume else None
    if volume is None or row is None or row.message["seq"] != seq:
        raise InputError(f"the station holds no result {seq} in journal {name}")
    if volume.origin != journal.origin:
        raise InputError(f"result {seq} was made under the station's former name")
    if later := row.replaced_by:
        raise InputError(f"result {later['seq']} holds in place of result {seq}; correct that one")
    return row


def _correct_id(parts: Parts, row: Row, sample: str, by: str, why: str) -> str:
    journal, result, old = parts.journal, row.message, row.sample
    revision = max((event["correction"]["revision"] for event in row.corrections), default=0)
    message = f"result {result['seq']} is now sample {sample}, not {old or 'unnamed'} ({by}: {why})"
    event = journal.draft_event("correction", "sample_id", message)
    event["correction"] = Correction(
        journal=result["journal"],
        seq=result["seq"],
        time=result["time"],
        revision=revision + 1,
        old_sample=old,
        sample=sample,
        by=by,
        why=why,
    )
    with parts.lots.moving(
        result | {"sample": old}, result | {"sample": sample}, message
    ) as change:
        journal.add_event(event, change.lots, **change.state)
    return message


def _stored_sample(parts: Parts, row: Row, product: str, sample_id: str | None) -> Sample:
    """Return a result's scan as it was acquired, but for ``product``."""
    result: Result = row.message
    product, seq = product_named(product, parts.config.products), result["seq"]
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
        id=sample_id or row.sample,
        product=product,
        product_doubt=None,
        tags=result.get("tags", {}),
        time=time,
        is_named=True,
        is_history=True,
        reading=Reading(scans.wavelengths_nm, scans.mean, columns=columns),
        state={},
    )


def _stated_harvest(parts: Parts, result: Result, time: datetime) -> str:
    """Return the result's harvest, unless that only followed from the wrong product."""
    wrong = parts.config.products.get(result["product"] or "")
    harvest = result.get("harvest", "")
    return "" if harvest == harvest_of(wrong and wrong.harvest, time) else harvest


def _judge_again(parts: Parts, result: Result, sample: Sample, by: str, why: str) -> Result:
    place = Rejudgement(
        journal=result["journal"], seq=result["seq"], time=result["time"], by=by, why=why
    )
    origin = {"instrument": result["instrument"], "clock_synced": result["clock_synced"]}
    draft = parts.pipeline.analyse(sample) | origin | {"corrects": place}
    journal = parts.journal
    new = cast(Result, draft | {"journal": journal.current.id, "seq": journal.next_seq})
    message = f"result {result['seq']} was judged again as {sample.product} ({by}: {why})"
    with parts.lots.moving(result | {"sample": sample.id}, new, message) as change:
        return journal.add_result(new, sample.scans.spectrum, (), change.lots, **change.state)
