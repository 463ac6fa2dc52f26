"""Gives each scan its id and product, and each result its lot."""

from collections.abc import Mapping
from typing import Any, cast

from nirmill_agent.codes import CHECK_CELL_ID
from nirmill_agent.protocol.results import Result
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.records.rows import single_key
from nirmill_agent.results.lots.record import NEEDS_ID, LotRecord, without_lot
from nirmill_agent.results.rules import Definition
from nirmill_agent.station import clock
from nirmill_agent.station.lots import matching
from nirmill_agent.station.lots.matching import Label, Request, during, match_lot, match_product
from nirmill_agent.station.lots.pit import Pit
from nirmill_drivers.driver import Reading, Span
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem


def label_scan(pit: Pit, reading: Reading, made: Span, is_history: bool, asked: Request) -> Label:
    """Say what a scan belongs to, by what held when it was ``made``. This changes nothing."""
    state = pit.ledger.state
    if made.earliest < pit.ledger.timed_since:
        latest = max(made.latest, pit.ledger.timed_since)
        made = Span(min(pit.ledger.caught_up_at, latest), latest)
    held = during(state.entries, made)
    selected = list(dict.fromkeys(pit.product_or_sole(entry.product) for entry in held))
    product, product_doubt = match_product(selected, reading.product, pit.products)
    if product is None and not pit.config.identify:
        product = pit.require_product()
        product_doubt = product_doubt or Problem(
            "no_product_at_scan", "no product was selected when it was made; scan again"
        )

    entered = {it.lot: state.lots.get(it.lot or "") for it in state.entries if it.is_entered}
    possible = list(dict.fromkeys(entered.get(it.lot) if it.is_entered else None for it in held))
    lot, id_doubt = possible[-1], None
    if reading.made:
        stated = [
            each
            for each in filter(None, entered.values())
            if each.is_named(reading.sample)
            and matching.fits(each, reading.tags, timestamp(reading.time), is_history)
        ]
        lot, id_doubt = match_lot(reading, [None] if is_history else possible, stated)
    sample = lot.sample if lot else reading.sample
    is_own = is_history or (reading.made and reading.is_named)
    if (held[-1].is_check and not is_own) or (sample or "").casefold() == CHECK_CELL_ID:
        sample, lot = CHECK_CELL_ID, None
    tags = {**reading.tags, **(lot.tags if lot else {}), **asked.tags}
    is_named = bool(lot or (sample and reading.is_named))
    key = lot.id if lot else None
    return Label(sample, product, tags, made, is_named, key, id_doubt, product_doubt)


def commit_scan(
    pit: Pit,
    draft: dict[str, Any],
    label: Label,
    scan: Mapping[str, Any],
    keys: list[str],
    state: Mapping[str, Any],
) -> Result:
    """Journal a result with what it does to its lot, or raise `StorageError` and do neither."""
    result = cast(Result, draft | {"journal": pit.journal.current.id, "seq": pit.journal.next_seq})
    pit.review()
    with pit.ledger.changing(commits=False):
        if result["kind"] == "sample":
            _join(pit, result, label)
        elif not result.get("history"):
            for entry in during(pit.ledger.state.entries, label.made):
                entry.is_check = False
        return pit.ledger.add_result(result, scan, keys, **state)


def _join(pit: Pit, result: Result, label: Label) -> None:
    """Add a result to its lot, if it has one, and show it if it is the load at the pit."""
    ledger, rules, is_live = pit.ledger, _rules_for(pit, result), not result.get("history")
    held = during(ledger.state.entries, label.made)
    if label.id_doubt and pit.is_waiting and held[-1] is pit.entry:
        pit.lose(
            "id_lost", Problem("unmatched", "could not be matched with a scan"), label.made.latest
        )
    if rules.lot and rules.lot.window_s and not label.is_named:
        # Each file has another name, which would end the stream's lot with every scan.
        result["sample"] = None
    try:
        lot = _lot_for(pit, result, label, rules)
    except InputError as refusal:
        lot, result["lot"] = None, without_lot(rules, refusal.problem)

    before = ledger.state.lots.get((entry := held[0]).lot or "")
    # A load that is named only by its file ends the previous one, once that has been scanned.
    is_replaced = before is None or (before.is_changed and (lot or result["product"]))
    if is_live and is_replaced and before is not lot and not label.lot:
        entry.lot, entry.is_entered = lot.id if lot else None, False
    is_present = is_live and (entry is pit.entry or (lot is not None and lot is pit.lot))
    ledger.catch_up(label.made.earliest if is_live else ledger.caught_up_at, but_for=lot)
    if is_present:
        single = None if pit.is_waiting else single_key(result)
        ledger.at_pit = lot.id if lot else single
    if lot:
        _add(pit, lot, result, is_present)
    elif is_present and "lot" in result:
        ledger.state.shown, ledger.progress, ledger.verdict = None, result["lot"], None
    elif is_present:
        load = LotRecord(
            id=single_key(result),
            sample=result["sample"],
            tags={},
            last_scan=result["time"],
            simulated=result["simulated"],
            check_due=result["check_due"],
        )
        ledger.decide(load, None if pit.is_waiting else result)


def definition_for(pit: Pit, label: Label, product: str, time: str, is_old: bool) -> Definition:
    """Return the definition that judges a scan. A lot of probes keeps the one it began with."""
    lot = _open_lot(pit, label.lot, label.sample, label.tags, time, is_old)
    is_kept = lot and lot.scans and lot.product == product and not lot.is_stream
    kept = lot.rules if lot and is_kept else None
    return kept if kept and kept.models is not None else pit.products[product]


def _rules_for(pit: Pit, result: Result) -> Definition:
    """Return the product's definition.

    A scan whose product was not recognised still begins a lot, since the next probe may tell.
    """
    lots = (it.lot for it in pit.products.values())
    probed = (Definition(lot=rule) for rule in lots if rule and rule.scans)
    return pit.products.get(result["product"] or "") or next(probed, Definition())


def _open_lot(
    pit: Pit, key: str | None, sample: str | None, tags: Mapping[str, str], time: str, is_old: bool
) -> LotRecord | None:
    """Return the one with this key, or else one that is being scanned under this id."""
    lots = pit.ledger.state.lots
    scanned = (it for it in lots.values() if it.is_changed and it.is_named(sample))
    fitting = (it for it in scanned if matching.fits(it, tags, time, is_old))
    return lots.get(key or "") or next(fitting, None)


def _lot_for(pit: Pit, result: Result, label: Label, rules: Definition) -> LotRecord | None:
    """Return the open lot that takes this result, or raise `InputError` with advice."""
    ledger, sample, tags = pit.ledger, result["sample"], result.get("tags", {})
    lot = _open_lot(pit, label.lot, sample, tags, result["time"], result.get("history", False))
    if lot and not lot.can_take(result, rules):
        # The id goes on, but the weight is not counted twice.
        ledger.close(ended := lot, "next_id")
        lot = ledger.open(LotRecord(sample=sample, tags=ended.tags))
        lot.tag({"tonnes": ""})
        result["tags"] = lot.tags
        for entry in (each for each in ledger.state.entries if each.lot == ended.id):
            entry.lot = lot.id
    if not (rules.lot or (lot and (lot.scans or lot.retests))):
        if lot and (result["product"] or not any(it.lot for it in pit.products.values())):
            ledger.close(lot, "complete")
        return None
    if lot is None and rules.lot and rules.lot.scans:
        if sample is None:
            raise InputError(NEEDS_ID)
        closed = matching.visit_among(ledger.closed(sample), tags)
        # A lot that closed while this very probe was being made still gets it.
        time = closed.last_scan if closed and closed.id == label.lot else result["time"]
        if closed and closed.is_of(result["product"]) and pit.is_probed_on(closed, tags, time):
            lot = ledger.open(closed)
    fresh = LotRecord(sample=sample, tags={}, product=result["product"] or "", rules=rules)
    return ledger.ready(lot, like=fresh) if lot else ledger.open(fresh)


def _add(pit: Pit, lot: LotRecord, result: Result, is_present: bool) -> None:
    ledger, standing = pit.ledger, lot.standing
    lot.adopt_tags(result)
    lot.add(result)
    if is_present:
        ledger.state.shown, ledger.state.touched = lot.id, clock.now()
    if lot.is_finished:
        ledger.close(lot, "complete", tell_plc=is_present)
    elif lot.standing != standing:
        ledger.publish(lot)
    lot.stamp(result)
    if lot.id == ledger.state.shown:
        ledger.progress = result["lot"]
    if is_present and not lot.closed_by:
        ledger.decide(lot, result["lot"].get("average"))
