"""What people change in a lot afterwards: its tags, its decision, its id, and its scans.

Each of these runs within `Ledger.changing`.
"""

from collections.abc import Mapping, Sequence
from itertools import chain

from msgspec.structs import replace

from nirmill_agent.protocol.commands import SettleCommand
from nirmill_agent.protocol.results import Result
from nirmill_agent.records.rows import Row, single_key
from nirmill_agent.results.lots import settling
from nirmill_agent.results.lots.record import LotRecord, epoch_s, overlaid, without_lot
from nirmill_agent.results.wording import settlement_text
from nirmill_agent.station.lots.ledger import Ledger
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

# Ids such as a truck's plate come back, so a corrected scan joins only a lot of about its time.
_SAME_DELIVERY_S = 2 * 3600.0
_MOST_LISTED = 3


def find(ledger: Ledger, name: str, tags: Mapping[str, str], is_scanned: bool = False) -> LotRecord:
    """Return the lot with this key; else of this id's lots that with the ticket, or the newest."""
    lots = [lot for lot in called(ledger, name) if lot.scans or not is_scanned]
    return only(([lot for lot in lots if lot.has_ticket(tags)] or lots)[:1], name)


def called(ledger: Ledger, name: str) -> list[LotRecord]:
    """Return the lot with this key, or else those with this sample id, the newest first."""
    by_key = list(filter(None, [ledger.state.lots.get(name), ledger.stored.with_key(name)]))
    if by_key and by_key[0].merged_into and not by_key[0].scans:
        # A weighbridge keeps the key that it was given, also if the load has another by now.
        return called(ledger, by_key[0].merged_into)
    lots = by_key or ledger.named(name, with_singles=True)
    return [lot for lot in lots if lot.scans or ledger.is_open(lot)]


def only(lots: Sequence[LotRecord], name: str | None) -> LotRecord:
    """Return the one lot that fits, or refuse and list them."""
    if not lots:
        raise InputError("lot_not_held", "the station has no lot {name}", name=name)
    if (count := len({lot.id for lot in lots})) > 1:
        listed = Problem.joined("; ", (lot.problem for lot in lots[:_MOST_LISTED]))
        raise InputError(
            "lot_ambiguous",
            "{count} lots fit {name}; give one's key as the lot: {listed}",
            count=count,
            name=name,
            listed=listed,
        )
    return lots[0]


def versions(ledger: Ledger, lot: LotRecord) -> list[LotRecord]:
    """Return the records that a change to a lot must reach.

    There are two while a lot waits for a retest or a further probe: the open one, and then the
    closed one, which holds until there is a new scan.
    """
    opened = ledger.state.lots.get(lot.id)
    is_waiting = opened and opened.revision and not opened.is_changed
    return [opened or lot, *filter(None, [ledger.stored.with_key(lot.id) if is_waiting else None])]


def tag(ledger: Ledger, lot: LotRecord, tags: Mapping[str, str], is_repeat: bool = False) -> None:
    for each in versions(ledger, lot):
        is_published, before = not ledger.is_open(each) or each.is_stream, each.tags
        if each.tag(tags, is_repeat) and is_published:
            ledger.decide_again(each, _tags_changed(each, before))


def settle(ledger: Ledger, command: SettleCommand) -> LotRecord:
    """Settle the id's newest lot. If an earlier one still waits, ask which is meant."""
    scanned = [lot for lot in called(ledger, command["sample"]) if lot.scans]
    waiting = (it for it in scanned if it.summary and it.summary.get("decision") == "inconclusive")
    lot = versions(ledger, only([*scanned[:1], *waiting], command["sample"]))[-1]
    if opened := ledger.state.lots.get(lot.id):
        if opened.is_stream:
            raise InputError("settle_running", "{lot} is still running; close it first", lot=lot)
        is_at_pit = opened.is_changed and opened.id == ledger.at_pit
        ledger.close(opened, "command", tell_plc=is_at_pit)
    assert lot.summary
    assert lot.rules
    earlier = lot.settled
    if earlier and all(earlier.get(key) == it for key, it in _terms(command).items()):
        return lot
    lot.settled = settling.ruling(lot.summary, lot.rules, lot.tags, command)
    ledger.decide_again(lot, settlement_text(lot.settled))
    return lot


def rename(ledger: Ledger, lot: LotRecord, sample: str, why: Problem) -> None:
    for each in versions(ledger, lot):
        each.rename(sample)
        _save(ledger, each, why)


def move(
    ledger: Ledger, row: Row, new: Result, why: Problem, into: LotRecord | None, is_whole: bool
) -> LotRecord | None:
    """Move a scan, and return the lot that has it now.

    ``new`` is its result under the right id, or the replacement of that, and is told of its lot.
    ``is_whole`` says that the other scans of its lot go the same way.
    """
    source = holder(ledger, row)
    fresh = _new_lot(ledger, source, row, new)
    is_same_load = is_whole or bool(source and source.is_named(new["sample"]) and not into)
    if into and not (fresh and _can_hold(into, fresh, new)):
        raise InputError(
            "lot_cannot_take_scan",
            "{into} is of another product or journal, so it cannot take this scan",
            into=into,
        )
    receiver = into or (fresh and _receiver(ledger, source, fresh, new, is_same_load))
    receiver = source if receiver and source and receiver.id == source.id else receiver
    if source:
        ledger.ready(source).remove(row.shown)
    if receiver and fresh:
        if receiver is not source:
            ledger.ready(receiver, like=fresh)
        if not (source or ledger.joined_key(row)):
            receiver.adopt_tags(new)
        receiver.add(new, is_corrected=True)
    if source and source is not receiver:
        source.moved_out = [*(it for it in source.moved_out if it != new["seq"]), new["seq"]]
        earlier = None if source.scans or is_same_load else _undo_retest(ledger, source, row)
        if receiver and fresh and not (source.scans or earlier):
            receiver = _merge(ledger, source, receiver, fresh, new, why)
        ledger.note_departure(source, row.message["seq"], receiver)
        _save(ledger, earlier or source, why)
    if receiver:
        _save(ledger, receiver, why)
        receiver.stamp(new)
    elif fresh and fresh.rules and fresh.rules.lot:
        new["lot"] = without_lot(fresh.rules)
    return receiver


def _terms(command: SettleCommand) -> dict[str, object]:
    """What makes a settlement the same one, if its sender repeats it."""
    usual: dict[str, object] = {"decision": "pass", "grade": None, "lab": {}, "by": "", "why": ""}
    return {key: command.get(key, default) for key, default in usual.items()}


def _tags_changed(lot: LotRecord, before: Mapping[str, str]) -> Problem:
    """An entered value can change the grade and the price, so its change is spelt out."""
    changes = [
        Problem(
            "entered_changed",
            "{name} was changed from {old} to {new}",
            name=name,
            old=before[name],
            new=lot.tags.get(name, "–"),
        )
        if name in before
        else Problem("entered_now", "{name} was entered as {new}", name=name, new=lot.tags[name])
        for name in (lot.rules.entries if lot.rules else ())
        if before.get(name) != lot.tags.get(name)
    ]
    return Problem.joined("; ", changes or [Problem("tags_changed", "its tags were changed")])


def holder(ledger: Ledger, row: Row) -> LotRecord | None:
    """Return the lot that lists a result."""
    seq, journal, key = row.message["seq"], row.message["journal"], ledger.joined_key(row)
    named = ledger.named(row.sample, with_singles=key in ledger.state.lots)
    for lot in chain(filter(None, [ledger.with_key(key)]), named):
        is_here = lot.is_named(row.sample) and lot.scans_journal == journal
        if is_here and lot.has_scan(seq, key):
            return lot
    return None


def _new_lot(ledger: Ledger, source: LotRecord | None, row: Row, new: Result) -> LotRecord | None:
    """Return the lot that the scan would begin, under the rules that it was measured by."""
    lot = LotRecord(sample=new["sample"], tags={}, closed_by="correction")
    is_judged_again = single_key(new) != single_key(row.message)
    if source and (source.product == new["product"] or not is_judged_again):
        return replace(lot, product=source.product, rules=source.rules)
    product = new["product"] or ""
    rules = ledger.stored.rules_at(product, new["time"], new.get("product_version"))
    # A load stays one lot under any product, so that its weight counts once. A result from before
    # its product had lots stays without one.
    is_probe = rules.lot and ("lot" in row.message or is_judged_again)
    is_wanted = source or ledger.joined_key(row) or is_probe
    return replace(lot, product=product, rules=rules) if is_wanted else None


def _can_hold(lot: LotRecord, fresh: LotRecord, result: Result) -> bool:
    is_here = lot.scans_journal in ("", result["journal"])
    return is_here and lot.is_of(fresh.product) and lot.can_be_judged_by(fresh.rule)


def _receiver(
    ledger: Ledger, source: LotRecord | None, fresh: LotRecord, new: Result, is_same_load: bool
) -> LotRecord | None:
    """Return the lot of about the scan's time that has its new id, or else the ``fresh`` one.

    A scan that stays with its load joins no lot with another ticket.
    """
    if source and source.is_named(fresh.sample) and _can_hold(source, fresh, new):
        return source
    at_s, tags = epoch_s(new["time"]), source.tags if source and is_same_load else {}
    near = [
        lot
        for lot in ledger.named(fresh.sample)
        if _can_hold(lot, fresh, new)
        and not (source and lot.id == source.id)
        and lot.has_ticket(tags) is not False
        and max(epoch_s(lot.opened) - at_s, at_s - epoch_s(lot.last_scan)) <= _SAME_DELIVERY_S
    ]
    return only(near, fresh.sample) if near else fresh if fresh.sample else None


def _undo_retest(ledger: Ledger, void: LotRecord, moved: Row) -> LotRecord | None:
    """If all probes of a retest were of another load, the result before it holds again."""
    earlier = ledger.stored.before_retest(void) if void.retests else None
    if earlier is None or moved.message["seq"] in earlier.scans:
        return None
    ledger.state.lots.pop(void.id, None)
    earlier.sample, earlier.former_ids = void.sample, void.former_ids
    earlier.tags, earlier.former_tags = void.tags, void.former_tags
    return earlier


def _merge(
    ledger: Ledger,
    void: LotRecord,
    receiver: LotRecord,
    fresh: LotRecord,
    last: Result,
    why: Problem,
) -> LotRecord:
    """If all scans of a lot went one way, it was the same load, and its tags follow them.

    So does a rejection. An acceptance holds only under the rules by which it was given.
    """
    if not (receiver.is_stream or set(void.moved_out) <= set(receiver.scans)):
        return receiver
    is_overfull = len(receiver.scans) > receiver.most_probes
    has_others = (
        not receiver.is_stream
        and receiver is not fresh
        and receiver.scans != sorted(void.moved_out)
    )
    if has_others and (is_overfull or receiver.contradicts(void.tags)):
        # That lot is another visit under the same id, so the scans get one of their own.
        earlier = ledger.stored.results(receiver, void.moved_out[:-1])
        for result in (*(row.shown for row in earlier), last):
            receiver.remove(result)
            fresh.add(result, is_corrected=True)
        _save(ledger, receiver, why)
        receiver = fresh
    receiver.tags = overlaid(void.tags, receiver.tags)
    if void.settled and not (receiver.settled or receiver.is_stream):
        is_alike = receiver.closed_by and receiver.rules == void.rules
        receiver.settled = void.settled if is_alike or void.settled["decision"] == "fail" else None
    if not ledger.is_open(void):
        # A retest that waits has the same tags, and would count the weight again.
        ledger.state.lots.pop(void.id, None)
    receiver.merged, void.merged_into = [*receiver.merged, *void.merged, void.id], receiver.id
    return receiver


def _save(ledger: Ledger, lot: LotRecord, why: Problem) -> None:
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
