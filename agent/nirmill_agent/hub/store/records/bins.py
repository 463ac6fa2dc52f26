"""Each site's bins, and when each was last emptied."""

import time

from sqlalchemy import Connection, select, union

from nirmill_agent.hub.store.database import View, put
from nirmill_agent.hub.store.schema import emptied, lots, results
from nirmill_agent.records.rows import Bin


def every(view: View) -> list[Bin]:
    """The bins that a load has ever been sent to."""
    used = (
        select(table.c.bin, table.c.site)
        .distinct()
        .where(table.c.bin.is_not(None), view.shows(table.c.site))
        for table in (lots, results)
    )
    times = {(row.bin, row.site): row.time_ms for row in view.connection.execute(select(emptied))}
    found = view.connection.execute(union(*used))
    return sorted(Bin(site, number, times.get((number, site), 0)) for number, site in found)


def empty(connection: Connection, site: str, number: int) -> None:
    put(connection, emptied, [{"site": site, "bin": number, "time_ms": int(time.time() * 1000)}])
