"""Matches a scan with what was entered. Where sources disagree, it says so and does not guess."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nirmill_agent.codes import product_named
from nirmill_agent.station.acquisition.labels.timeline import EnteredId, Timeline
from nirmill_drivers.driver import Reading, Span
from nirmill_drivers.errors import InputError


class IdMatch(NamedTuple):
    """``suspects`` may have been meant for this scan, so they must not land on the next."""

    entered: EnteredId | None = None
    doubt: str | None = None
    suspects: Sequence[EnteredId] = ()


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
        names = " or ".join(name or "no product" for name in selected)
        doubt = f"it is unknown whether {names} was selected when the scan was made; scan again"
        return selected[0] or selected[-1], doubt
    try:
        product = product_named(stated, products)
    except InputError:
        return selected[-1], f"the file names the product {stated}, which this station lacks"
    if product in selected or None in selected:
        return product, None
    return product, (
        f"the file names the product {product}, but {selected[-1]} was selected; "
        "select the right one and scan again"
    )


def match_id(timeline: Timeline, reading: Reading, made: Span) -> IdMatch:
    """Find the id that was entered for a scan."""
    if reading.made and reading.sample and (stated := timeline.id_stated(reading.sample, made)):
        return IdMatch(stated)
    possible = timeline.ids_during(made)
    if not possible:
        return IdMatch()
    if possible[-1].at <= made.earliest and made.latest <= possible[-1].until:
        return confirm(timeline, reading, possible[-1])
    names = " or ".join(dict.fromkeys(each.sample for each in possible))
    doubt = f"it is unknown whether the scan was made for sample {names}; scan it again"
    return IdMatch(None, doubt, possible)


def confirm(timeline: Timeline, reading: Reading, entered: EnteredId) -> IdMatch:
    """Let an entered id replace a file's own, unless that is the id of another sample.

    It is if an operator has entered it, or if it differs from the entered one only in its digits.
    Anything else is taken for a name that the instrument's software gives by itself.
    """
    own = reading.sample
    if not reading.made or not own or own.casefold() == entered.sample.casefold():
        return IdMatch(entered)
    is_alike = _form(own) == _form(entered.sample) and (reading.is_named or not own.isdigit())
    if not is_alike and all(each.sample != own for each in timeline.ids):
        return IdMatch(entered)
    if entered.is_used:
        # The next sample has come, and only its file names it.
        return IdMatch()
    doubt = (
        f"the file names sample {own}, but {entered.sample} was entered; "
        "enter the right id and scan again"
    )
    return IdMatch(None, doubt, [entered])


def _form(sample: str) -> str:
    return "#" * len(sample) if sample.isdigit() else re.sub(r"\d+", "#", sample.casefold())
