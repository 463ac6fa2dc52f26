"""What people change in a lot afterwards: its tags, its id, and which scans it has.

Each of these runs within `Ledger.changing`.
"""

from collections.abc import Iterable, Mapping
from itertools import islice

from nirmill_agent.protocol.results import Result
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.results.rules import Rules
from nirmill_agent.station.lots.ledger import Ledger
from nirmill_agent.station.lots.record import LotRecord, epoch_s
from nirmill_drivers.errors import InputError

# Ids such as a truck's plate come back, so a corrected scan joins only a lot of about its time.
_SAME_DELIVERY_S = 2 * 3600.0
_MOST_LISTED = 3


def find(ledger: Ledger, name: str, tags: Mapping[str, str], is_scanned: bool = False) -> LotRecord:
    """Return the lot with this key; else of this id's lots that with the ticket, or the newest."""
    lots = [lot for lot in _called(ledger, name) if lot.scans or not is_scanned]
    return _only([lot for lot in lots if lot.has_ticket(tags)][:1] or lots[:1], name)


def find_only(ledger: Ledger, name: str) -> LotRecord:
    """Return the lot with this key, or the only one with this id."""
    return _only(_called(ledger, name), name)


def holder(ledger: Ledger, result: Result) -> LotRecord | None:
    """Return the lot that has this result, which bears its present id."""
    own = ledger.with_key(result.get("lot", {}).get("id") or "")
    for lot in (*filter(None, [own]), *ledger.named(result["sample"])):
        is_stored = lot.is_changed or ledger.stored.is_stored(lot)
        is_named = lot.is_named(result["sample"]) and lot.scans_journal == result["journal"]
        if is_stored and is_named and lot.has_scan(result["seq"]):
            return lot
    return None


def tag(ledger: Ledger, lot: LotRecord, tags: Mapping[str, str], is_repeat: bool = False) -> None:
    for each in _with_closed_twin(ledger, lot):
        if each.tag(tags, is_repeat) and not ledger.is_open(each):
            ledger.publish(each, "its tags were changed")


def rename(ledger: Ledger, lot: LotRecord, sample: str, why: str) -> None:
    for each in _with_closed_twin(ledger, lot):
        each.rename(sample)
        _save(ledger, each, why)


def move(
    ledger: Ledger, old: Result, new: Result, why: str, into: LotRecord | None
) -> LotRecord | None:
    """Move a scan, and return the lot that has it now.

    ``old`` is its result under its id so far, and ``new`` is that, or its replacement, after.
    """
    source, is_judged_again = holder(ledger, old), new["seq"] != old["seq"]
    product = source.product if source and not is_judged_again else new["product"] or ""
    if source and source.rules and source.product == product:
        rules = source.rules
    else:
        rules = ledger.stored.rules_at(product, timestamp() if is_judged_again else new["time"])
    # A result from before its product had lots stays without one.
    is_wanted = (source and not is_judged_again) or (
        rules.lot and ("lot" in old or is_judged_again)
    )
    receiver = into or (_receiver(ledger, source, new, product, rules) if is_wanted else None)
    if receiver and not (
        receiver.is_of(product) and receiver.scans_journal in ("", new["journal"])
    ):
        raise InputError(
            f"{receiver} is of another product or journal, so it cannot take this scan"
        )
    for lot in dict.fromkeys(filter(None, (source, receiver))):
        if not lot.product and lot is receiver:
            lot.product, lot.rules = product, rules
        if not (ledger.is_open(lot) and lot.is_stream and lot.scans):
            ledger.stored.restored(lot)
    if source:
        source.remove(old)
    if receiver:
        receiver.tags = receiver.tags if source else {**new.get("tags", {}), **receiver.tags}
        receiver.add(new, is_corrected=True)
    if source and source is not receiver:
        source.moved_out.append(new["seq"])
        receiver = receiver if source.scans else _succeed(ledger, source, receiver, new, why)
        _save(ledger, source, why)
    if receiver:
        _save(ledger, receiver, why)
    return receiver


def _receiver(
    ledger: Ledger, source: LotRecord | None, new: Result, product: str, rules: Rules
) -> LotRecord | None:
    """Return the lot of about the scan's time that has its new id, or else a new lot."""
    sample, at_s = new["sample"], epoch_s(new["time"])
    if source and source.is_named(sample) and source.is_of(product):
        return source
    near = [
        lot
        for lot in ledger.named(sample)
        if lot.is_of(product)
        and lot.scans_journal in ("", new["journal"])
        and (ledger.is_open(lot) or ledger.stored.is_stored(lot))
        and max(epoch_s(lot.opened) - at_s, at_s - epoch_s(lot.last_scan)) <= _SAME_DELIVERY_S
    ]
    if near or sample is None:
        return _only(near, sample or "") if near else None
    return LotRecord(sample=sample, tags={}, closed_by="correction")


def _succeed(
    ledger: Ledger, void: LotRecord, receiver: LotRecord | None, last: Result, why: str
) -> LotRecord | None:
    """If all scans of a lot went one way, it was the same load, and its tags follow them."""
    if receiver is None:
        last["tags"] = void.tags
    if receiver is None or not all(map(receiver.has_scan, void.moved_out)):
        return receiver
    is_overfull = not receiver.is_stream and len(receiver.scans) > receiver.most_probes
    if (is_overfull or receiver.contradicts(void.tags)) and receiver.scans != sorted(
        void.moved_out
    ):
        # That lot is another visit under the same id, so the scans get one of their own.
        other, receiver = (
            receiver,
            LotRecord(sample=receiver.sample, tags={}, product=receiver.product),
        )
        receiver.rules, receiver.closed_by = (
            void.rules if void.is_of(other.product) else other.rules,
            "correction",
        )
        for result in (*ledger.stored.results(other, void.moved_out[:-1]), last):
            other.remove(result)
            receiver.add(result, is_corrected=True)
        _save(ledger, other, why)
    receiver.tags = void.tags | receiver.tags
    receiver.merged, void.merged_into = [*receiver.merged, *void.merged, void.id], receiver.id
    if ledger.state.shown == void.id:
        ledger.state.shown = receiver.id
    return receiver


def _save(ledger: Ledger, lot: LotRecord, why: str) -> None:
    """Record a correction. The PLC never gets a decision that one has touched."""
    ledger.withdraw(lot.id)
    if not ledger.is_open(lot):
        ledger.publish(lot, why)
    elif lot.is_changed and (lot.is_finished or not lot.scans):
        ledger.close(lot, "correction")
    elif lot.is_stream:
        ledger.publish(lot, why)
    elif lot.is_changed:
        ledger.refresh(lot)


def _with_closed_twin(ledger: Ledger, lot: LotRecord) -> list[LotRecord]:
    """A lot that was entered again still stands as it closed, until it has a new scan."""
    is_waiting = ledger.is_open(lot) and lot.revision and not lot.is_changed
    return [lot, *filter(None, [ledger.stored.with_key(lot.id) if is_waiting else None])]


def _called(ledger: Ledger, name: str) -> list[LotRecord]:
    by_key = [ledger.state.lots.get(name), ledger.stored.with_key(name)]
    lots = list(filter(None, by_key)) or list(ledger.named(name))
    return [lot for lot in lots if lot.scans or ledger.is_open(lot)]


def _only(lots: Iterable[LotRecord], name: str) -> LotRecord:
    fitting = {lot.id: lot for lot in reversed(list(lots))}
    if not fitting:
        raise InputError(f"the station has no lot {name}")
    if len(fitting) > 1:
        listed = "; ".join(map(str, islice(reversed(fitting.values()), _MOST_LISTED)))
        raise InputError(f"{len(fitting)} lots fit {name}; give one's key as the lot: {listed}")
    return fitting.popitem()[1]
