"""Each webhook and alert channel: how far it has got, who serves it, and its waiting messages."""

import time
from collections.abc import Iterable
from itertools import starmap
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, func, or_, select

from nirmill_agent.codes import indexable
from nirmill_agent.hub.store.database import View, put
from nirmill_agent.hub.store.records.search import last_position
from nirmill_agent.hub.store.schema import outbox, outlets

#: Another process takes over an outlet that its owner has not touched for this long.
LEASE_S = 90.0

#: The ``due`` of a message whose receiver has asked to be sent no more.
STOPPED = 1e18
# A few failed tries with another soon to come are no trouble yet.
_PASSING_TRIES = 3
_SOON_S = 60
_IS_WAITING = outbox.c.due.is_not(None)


class Progress(NamedTuple):
    """All up to ``position`` has been dealt with. ``state`` is the outlet's JSON."""

    position: int
    state: str | None


def add_outlet(connection: Connection, name: str) -> None:
    """A new outlet begins with what is stored from now on."""
    position = last_position(View(connection))
    put(connection, outlets, [{"name": name, "position": position, "touched": 0}], replace=False)


def claim_outlet(connection: Connection, name: str, owner: str) -> Progress | None:
    """Take or keep an outlet, unless another process has it."""
    now = time.time()
    is_free = or_(outlets.c.owner == owner, outlets.c.touched < now - LEASE_S)
    statement = (
        outlets.update().filter_by(name=name).where(is_free).values(owner=owner, touched=now)
    )
    found = connection.execute(statement.returning(outlets.c.position, outlets.c.state)).first()
    return Progress(*found) if found else None


def update_outlet(connection: Connection, name: str, owner: str, /, **columns: object) -> bool:
    """Write columns and renew the lease. Return False if the outlet has passed to another."""
    statement = outlets.update().filter_by(name=name, owner=owner)
    return connection.execute(statement.values({"touched": time.time(), **columns})).rowcount > 0


class Letter(NamedTuple):
    """One message for one recipient. ``subject`` names it for people; ``content`` is its JSON.

    ``made`` and ``due`` are Unix times. One that is put aside has no ``due``.
    """

    outlet: str
    recipient: str
    site: str | None
    subject: str
    content: str
    made: float
    tries: int = 0
    due: float | None = 0
    fault: str | None = None
    id: int = 0

    @property
    def is_stopped(self) -> bool:
        return self.due == STOPPED


_COLUMNS = outbox.c[Letter._fields]


class Trouble(NamedTuple):
    """How many ``messages`` of one recipient are put aside, or else held up, and the oldest."""

    is_aside: bool
    messages: int
    first: Letter


def add(connection: Connection, letters: Iterable[Letter]) -> None:
    rows = [it._replace(subject=indexable(it.subject))._asdict() for it in letters]
    for row in rows:
        del row["id"]
    if rows:
        connection.execute(outbox.insert(), rows)


def waiting(view: View, outlet: str, recipient: str, most: int) -> list[Letter]:
    """One recipient's queue, in the order of sending."""
    query = _letters().filter_by(outlet=outlet, recipient=recipient).where(_IS_WAITING)
    return [Letter(*row) for row in view.connection.execute(query.limit(most))]


def note(connection: Connection, letter: Letter) -> None:
    """Save how its last try went."""
    state = {"tries": letter.tries, "due": letter.due, "fault": letter.fault}
    connection.execute(outbox.update().filter_by(id=letter.id), state)


def remove(connection: Connection, letter: Letter) -> None:
    connection.execute(outbox.delete().filter_by(id=letter.id))


def keep_recipients(connection: Connection, outlet: str, recipients: Iterable[str]) -> None:
    """Put aside the letters for any recipient but these."""
    others = outbox.update().filter_by(outlet=outlet).where(outbox.c.recipient.not_in(recipients))
    connection.execute(others.values(due=None, fault="the url no longer has this recipient"))


def troubles(view: View) -> list[Trouble]:
    """What is held up or put aside, at the outlets that a hub process is serving."""
    served = select(outlets.c.name).where(outlets.c.touched > time.time() - LEASE_S)
    groups = (
        select(func.min(outbox.c.id), func.count())
        .where(view.shows(outbox.c.site), outbox.c.outlet.in_(served))
        .group_by(outbox.c.outlet, outbox.c.recipient, _IS_WAITING)
        .having(func.count(outbox.c.fault) > 0)
    )
    counts = {first: count for first, count in view.connection.execute(groups)}  # noqa: C416
    firsts = view.connection.execute(_letters().where(outbox.c.id.in_(counts))) if counts else ()
    return [
        Trouble(it.due is None, counts[it.id], it)
        for it in starmap(Letter, firsts)
        if it.due is None or it.due > time.time() + _SOON_S or it.tries > _PASSING_TRIES
    ]


def failed(view: View, most: int) -> list[Letter]:
    """The letters whose last try failed, the oldest first."""
    query = _letters().where(view.shows(outbox.c.site), outbox.c.fault.is_not(None))
    return [Letter(*row) for row in view.connection.execute(query.limit(most))]


def send_again(view: View, only: int | None) -> list[Letter]:
    """Make the failed letters, or ``only`` the one with this id, due at once. Return them."""
    again = outbox.update().where(_has_failed(view, only)).values(due=0, tries=0, fault=None)
    return [Letter(*row) for row in view.connection.execute(again.returning(*_COLUMNS))]


def discard(view: View, only: int | None) -> list[Letter]:
    gone = outbox.delete().where(_has_failed(view, only))
    return [Letter(*row) for row in view.connection.execute(gone.returning(*_COLUMNS))]


def _letters() -> Select[*tuple[Any, ...]]:
    return select(*_COLUMNS).order_by(outbox.c.id)


def _has_failed(view: View, only: int | None) -> ColumnElement[bool]:
    chosen = outbox.c.fault.is_not(None) & view.shows(outbox.c.site)
    return chosen if only is None else chosen & (outbox.c.id == only)
