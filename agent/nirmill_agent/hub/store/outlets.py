"""How far each webhook and alert channel has got, and which hub process is serving it."""

import time
from typing import NamedTuple

from sqlalchemy import Connection, or_

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records.search import last_position
from nirmill_agent.hub.store.schema import outlets
from nirmill_agent.hub.store.statements import put

#: Another process takes over an outlet that its owner has not touched for this long.
LEASE_S = 90.0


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
