"""The rules by which a scan or an id is matched with a product and a lot. No I/O.

A file's own id wins, an entered id names the next new file, and doubt gives no pass. If an id comes
again, a ticket says whether it is another visit. Without one, only the plain cases are decided.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from nirmill_agent.codes import product_named, tag_of
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.results.lots.record import LotRecord
from nirmill_drivers.driver import Reading, Span
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

# A sender that retries does so within minutes; a truck does not return as soon.
_REPEAT_S = 900.0
# No truck stays at a mill for longer.
_VISIT_S = 12 * 3600.0


class Request(NamedTuple):
    """What an operator or a weighbridge entered, checked and in its plain form."""

    product: str | None = None
    sample: str | None = None
    tags: Mapping[str, str] = {}
    once: bool = False
    retest: bool = False


class Entry(Struct, omit_defaults=True):
    """What is at the pit from the `time.monotonic` ``at`` until the next entry.

    Attributes
    ----------
    lot : its key; the entry names nothing once that lot has closed
    is_entered : whether a person gave the lot its id, which then names scans that have none
    is_check : whether the check cell comes first
    """

    at: float
    product: str | None = None
    lot: str | None = None
    is_entered: bool = False
    is_check: bool = False


class Label(NamedTuple):
    """What a scan belongs to.

    Attributes
    ----------
    product : None if the station is to recognise it
    is_named : false if it has no id, or only the name of its file
    lot : the key of the lot that was entered for it
    id_doubt, product_doubt : why either may be another, which allows no pass
    """

    sample: str | None
    product: str | None
    tags: Mapping[str, str]
    made: Span = Span(0, 0)
    is_named: bool = True
    lot: str | None = None
    id_doubt: str | None = None
    product_doubt: str | None = None


def during(entries: list[Entry], span: Span) -> list[Entry]:
    """Return those that held at some time in ``span``. The first has held from the beginning."""
    first = max((n for n, entry in enumerate(entries) if entry.at <= span.earliest), default=0)
    return [entries[first], *(entry for entry in entries[first + 1 :] if entry.at < span.latest)]


def match_product(
    selected: Sequence[str | None], stated: str | None, products: Collection[str]
) -> tuple[str | None, str | None]:
    """Return a scan's product, and any doubt about it.

    ``selected`` has each product that was selected while the scan may have been made, and
    ``stated`` is the one in its file.
    """
    if stated is None:
        if len(selected) == 1:
            return selected[0], None
        names = " or ".join(name or Problem("no_product", "no product") for name in selected)
        doubt = Problem(
            "product_unknown_at_scan",
            "it is unknown whether {names} was selected when the scan was made; scan again",
            names=names,
        )
        return selected[0] or selected[-1], doubt
    try:
        product = product_named(stated, products)
    except InputError:
        return selected[-1], Problem(
            "file_of_unknown_product",
            "the file names the product {stated}, which this station lacks",
            stated=stated,
        )
    if product in selected or None in selected:
        return product, None
    return product, Problem(
        "file_of_other_product",
        "the file names the product {product}, but {selected} was selected; "
        "select the right one and scan again",
        product=product,
        selected=selected[-1],
    )


def match_lot(
    reading: Reading, possible: Sequence[LotRecord | None], stated: Sequence[LotRecord]
) -> tuple[LotRecord | None, str | None]:
    """Return the lot that was entered for a file, and any doubt about its id.

    ``possible`` has what was entered while the scan may have been made, with None for a time
    without an id. ``stated`` has the entered lots whose id the file bears.
    """
    entered = list(filter(None, possible))
    if stated:
        possible = entered = [lot for lot in stated if lot in entered] or list(stated)
    elif reading.is_named or any(_is_alike(reading.sample, lot.sample) for lot in entered):
        if all(lot.is_changed for lot in entered):
            return None, None
        return None, Problem(
            "file_of_other_sample",
            "the file names sample {named}, but {entered} was entered; "
            'enter the right id and scan again, or add "sample" to instrument.ignore',
            named=reading.sample,
            entered=entered[-1].sample,
        )
    if len(possible) == 1:
        return possible[0], None
    names = " or ".join(str(lot.sample) for lot in entered)
    return None, Problem(
        "sample_unknown_at_scan",
        "it is unknown whether the scan was made for sample {names}; scan it again",
        names=names,
    )


def _is_alike(file_name: str | None, sample: str | None) -> bool:
    """Whether a file is named like an entered id, as TRUCK-1 is like TRUCK-2."""
    forms = {re.sub(r"\d+", "#", (text or "").casefold()) for text in (file_name, sample)}
    return len(forms) == 1 and forms != {"#"}


def visit_among(lots: Iterable[LotRecord], tags: Mapping[str, str]) -> LotRecord | None:
    """Choose from an id's lots, which come newest first.

    That is the one with this ticket; else the newest, unless it has another ticket.
    """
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
    """Whether a label that comes now may be its sender's retry."""
    return lot.pause_s(timestamp()) <= _REPEAT_S


def is_late_news(lot: LotRecord, request: Request, is_pit_taken: bool) -> bool:
    """Whether a label only tells more of a closed lot, such as its net weight."""
    tags, pause_s = request.tags, lot.pause_s(timestamp())
    if request.once:
        return lot.has_ticket(tags) or is_repeat(lot)
    is_arrival = "supplier" in tags or "ticket" in tags
    # Another truck is at the pit, so these tags cannot mean that this one is next.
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
