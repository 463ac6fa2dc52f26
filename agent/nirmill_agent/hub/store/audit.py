"""The audit log: who did what. Entries are only ever added."""

from typing import NamedTuple

import sqlalchemy as sa

from nirmill_agent.codes import folded
from nirmill_agent.hub.store.database import View, chunks
from nirmill_agent.hub.store.schema import audit_log
from nirmill_agent.protocol.wire import timestamp
from nirmill_drivers.text import one_line


class Entry(NamedTuple):
    id: int
    time: str
    who: str
    action: str
    detail: str
    site: str | None


def record(
    connection: sa.Connection, who: str, action: str, detail: str = "", site: str | None = None
) -> None:
    """Add an entry, in the same transaction as the change that it tells of."""
    # PostgreSQL stores no NUL, and a line break could pass for another entry.
    connection.execute(
        audit_log.insert().values(
            time=timestamp(), who=who, action=action, detail=one_line(detail), site=site
        )
    )


def newest(view: View, older_than: int | None, limit: int, words: str = "") -> list[Entry]:
    """Those with each of the ``words``. A view that is limited to sites has only their entries."""
    query = audit_log.select().order_by(audit_log.c.id.desc())
    if view.sites is not None:
        query = query.where(audit_log.c.site.in_(view.sites))
    if older_than is not None:
        query = query.where(audit_log.c.id < older_than)
    # The words are compared here, since SQLite ignores the case only of ASCII letters.
    wanted, found = folded(words).split(), list[Entry]()
    for rows in chunks(view.connection, query if wanted else query.limit(limit)):
        for row in rows:
            text = folded(" ".join(filter(None, row[2:])))
            if all(word in text for word in wanted):
                found.append(Entry(*row))
        if len(found) >= limit:
            break
    return found[:limit]
