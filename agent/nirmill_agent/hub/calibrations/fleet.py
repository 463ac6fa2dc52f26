"""The stations that can share a calibration: those that measure the same of the same product."""

from typing import NamedTuple

import msgspec
from sqlalchemy import Connection

from nirmill_agent.hub.calibrations import standing
from nirmill_agent.hub.calibrations.standing import Standing
from nirmill_agent.hub.store.calibrations import jobs, lab_values, models
from nirmill_agent.hub.store.calibrations.jobs import Job, Peer
from nirmill_agent.hub.store.calibrations.models import Record
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.database import View


class Member(NamedTuple):
    """A station beside one model. ``push`` is the newest job that was to put the model on it."""

    it: Standing
    is_served: bool
    has_it: bool
    push: Job | None

    @property
    def is_due(self) -> bool:
        """Whether it should get the model, and that is not on its way."""
        is_sent = self.push and (self.push.is_live or self.push.state == "queued")
        return self.is_served and not (self.has_it or is_sent)

    @property
    def asks(self) -> Job | None:
        """The push, if the station waits for agreement and still has the model that it had then."""
        is_open = (
            self.push and self.push.state == "asks" and self.push.request.active == self.it.active
        )
        return self.push if is_open else None


def others(view: View, own: Standing) -> list[Standing]:
    """Return one calibration for each other station that the view shows."""
    targets = sorted(own.model["targets"]) if own.model else None
    alike = [
        it
        for it in (standing.reported(view) if targets else ())
        if it.place.product == own.place.product
        and it.place[:2] != own.place[:2]
        and (not it.model or sorted(it.model["targets"]) == targets)
    ]
    return list({it.place[:2]: it for it in alike}.values())


def peers(view: View, own: Standing) -> list[Peer]:
    """Return the other stations, each with whether the present model serves it.

    An instrument without a name is never served, since no model could tell its bias apart.
    """
    record = models.load(view, own.place, own.active)
    return [
        Peer(
            it.place,
            it.instrument,
            _knows(record, it)
            or bool(
                it.active == own.active
                and it.instrument
                and own.instrument
                and _names_no_instrument(record)
            ),
        )
        for it in others(view, own)
    ]


def at_site(view: View, own: Standing) -> list[Place]:
    """Return the places whose samples go to the same lab."""
    return [place for place in _served(view, own) if place.site == own.place.site]


def count_samples(view: View, own: Standing) -> int:
    return sum(lab_values.count_samples(view, place) for place in _served(view, own))


def _served(view: View, own: Standing) -> list[Place]:
    return [own.place, *(it.place for it in peers(view, own) if it.is_served)]


def members(view: View, own: Standing, record: Record) -> list[Member]:
    """Return its own station and the others; nothing if there is no other."""
    found = []
    rest = others(view, own)
    # An uploaded model that names no instrument serves each station that runs the present one.
    is_general = _names_no_instrument(record) and record.facts.origin == "uploaded"
    for it in [own, *rest] if rest else ():
        follows = is_general and it.active in (own.active, record.id)
        is_served = (
            record.facts.passes_on(it.instrument) if it is own else follows or _knows(record, it)
        )
        pushes = jobs.newest(view, it.place, 1, kind="push")
        push = next((job for job in pushes if job.request.model == record.id), None)
        found.append(Member(it, is_served, it.active == record.id, push))
    return found


def send(connection: Connection, record: Record, origin: Place, to: Member, by: str) -> None:
    """Queue an approved model for a station, and so agree to what that has asked about it."""
    place, facts = to.it.place, record.facts
    if place.site != origin.site:
        # These quote the samples of a site that the people at this one may not see.
        facts = msgspec.structs.replace(facts, report=None, recipe=None)
    models.add(connection, place, record.id, facts)
    assert record.approval
    models.note(connection, place, record.id, record.approval)
    agreed = facts.implied_agreement(to.it.active)
    if to.asks:
        agreed = [*to.asks.request.agreed, *to.asks.outcome.asks]
    request = jobs.Request(to.it.active, model=record.id, agreed=agreed, waits=True)
    jobs.queue(connection, place, "push", request, by)


def _knows(record: Record | None, it: Standing) -> bool:
    return bool(record and it.instrument and it.instrument in record.facts.instruments)


def _names_no_instrument(record: Record | None) -> bool:
    """This is assumed of a model that the hub has yet to fetch."""
    return not (record and record.facts.instruments)
