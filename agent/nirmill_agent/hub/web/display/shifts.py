"""A site's shifts, by the hub's wall clock. A night shift belongs to the day on which it began."""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from itertools import pairwise
from typing import NamedTuple

from nirmill_agent.hub.web.display.language import _
from nirmill_drivers.errors import InputError

_MAX_SHIFTS = 8


class Shift(NamedTuple):
    """``name`` is such as "22:00 to 06:00"."""

    day: date
    name: str
    since: datetime
    until: datetime

    @property
    def label(self) -> str:
        low, high = self.name.split(" to ")
        return _("{low} to {high}", low=low, high=high)


def parse_shifts(text: str) -> tuple[time, ...]:
    try:
        starts = {
            datetime.strptime(each, "%H:%M").time() for each in text.replace(",", " ").split()
        }
    except ValueError:
        starts = set()
    if not 0 < len(starts) <= _MAX_SHIFTS:
        raise InputError(
            "bad_shifts",
            "give 1 to {most} times at which shifts start, as in 06:00 14:00 22:00",
            most=_MAX_SHIFTS,
        )
    return tuple(sorted(starts))


def shifts_on(day: date, starts: Sequence[time]) -> list[Shift]:
    edges = [datetime.combine(day, start) for start in starts]
    edges.append(edges[0] + timedelta(1))
    return [
        Shift(day, f"{since:%H:%M} to {until:%H:%M}", since.astimezone(), until.astimezone())
        for since, until in pairwise(edges)
    ]


def shift_at(moment: datetime, starts: Sequence[time]) -> Shift:
    day = moment.astimezone().date()
    near = [*shifts_on(day - timedelta(1), starts), *shifts_on(day, starts)]
    return [shift for shift in near if shift.since <= moment][-1]
