"""Whether an id that comes again means its earlier lot, or another visit. No I/O.

A ticket says which. Without one, only the plain cases are decided, and the others are asked.
"""

from collections.abc import Iterable, Mapping

from nirmill_agent.codes import tag_of
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.results.lots.record import LotRecord
from nirmill_agent.station.lots.matching import Request
from nirmill_drivers.errors import InputError

# A sender that retries does so within minutes; a truck does not return as soon.
_REPEAT_S = 900.0
# No truck stays at a mill for longer.
_VISIT_S = 12 * 3600.0


def visit_among(lots: Iterable[LotRecord], tags: Mapping[str, str]) -> LotRecord | None:
    """Of an id's lots, newest first: that with this ticket, else the newest, unless of another."""
    lots = iter(lots)
    newest = next(lots, None)
    if newest is None or newest.has_ticket(tags) or not tag_of(tags, "ticket"):
        return newest
    unticketed = newest if newest.has_ticket(tags) is None else None
    return next((lot for lot in lots if lot.has_ticket(tags)), unticketed)


def fits(lot: LotRecord, tags: Mapping[str, str], time: str, is_history: bool) -> bool:
    """Whether a scan under an open lot's id is one of it.

    Old files all arrive at once, so their own times must show that an id has come back.
    """
    is_apart = (is_history or lot.history) and lot.pause_s(time) > lot.timeout_s
    return lot.has_ticket(tags) is not False and not is_apart


def is_probed_on(lot: LotRecord, tags: Mapping[str, str], time: str, is_last: bool) -> bool:
    """Whether a probe under a closed lot's id is a further one of it.

    ``is_last`` says that no other load has been scanned since.
    """
    is_soon = lot.pause_s(time) <= lot.timeout_s and (is_last or not lot.was_complete)
    is_same_visit = lot.has_ticket(tags) or (is_soon and not lot.contradicts(tags))
    if not (is_same_visit and _has_probes(lot)):
        return False
    has_room = len(lot.scans) < lot.most_probes and not lot.settled
    # As a new lot, the same truck would be counted and paid for twice.
    if not has_room and (lot.has_ticket(tags) or tag_of(tags, "tonnes")):
        raise InputError(
            "lot_complete",
            "{lot} has all its probes; to test it again, enter it as a retest",
            lot=lot,
        )
    return has_room


def is_repeat(lot: LotRecord) -> bool:
    return lot.pause_s(timestamp()) <= _REPEAT_S


def is_late_news(lot: LotRecord, request: Request, is_pit_taken: bool) -> bool:
    """Whether a label only tells more of a closed lot, such as its net weight."""
    tags, pause_s = request.tags, lot.pause_s(timestamp())
    if request.once:
        return lot.has_ticket(tags) or is_repeat(lot)
    is_arrival = "supplier" in tags or "ticket" in tags
    is_aside = bool(tags) and is_pit_taken and not is_arrival and pause_s <= _VISIT_S
    if not (tags and _has_probes(lot)):
        return is_aside
    if lot.has_ticket(tags) or is_aside:
        return True
    if pause_s > _VISIT_S and is_arrival:
        return False
    only_adds = not lot.contradicts(tags) and not tags.keys() <= lot.tags.keys()
    is_plain = pause_s <= lot.timeout_s or (only_adds and pause_s <= _VISIT_S)
    supplier = {name: text for name, text in tags.items() if name == "supplier"}
    if is_plain and not lot.contradicts(supplier):
        return True
    raise InputError(
        "visit_ambiguous",
        "this may be {lot} or another visit; to change that lot, tag it; "
        "for another visit, enter the id with its ticket, or without tags",
        lot=lot,
    )


def _has_probes(lot: LotRecord) -> bool:
    return bool(lot.rules and lot.rules.lot and lot.rules.lot.scans)
