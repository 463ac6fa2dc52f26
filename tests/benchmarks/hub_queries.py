"""Times pages and API calls on a large database, and watches the memory of the pages' process.

Arguments: the number of results (default 10,000,000, which needs 20 GB in the temporary folder),
the number of stations, and "sqlite" or "postgresql" (default: both).

100,000 results go through the hub's intake. SQL then repeats them, each time further in the past
and under other sample ids, so tables and indexes have their true size within minutes. The
repeats share their messages with the originals, and have no spectra.
"""

import statistics
import sys
import tempfile
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import psutil
import psycopg
from sqlalchemy import text

from nirmill_agent.hub.store.database import Location
from nirmill_agent.hub.store.schema import lots, results
from nirmill_agent.hub.store.upkeep.opening import open_store
from tests.support.hub import Hub
from tests.support.hub_records import fill
from tests.support.mosquitto import Mosquitto
from tests.support.postgresql import PASSWORD, hub_options

SEED, SPAN = 100_000, timedelta(minutes=1000)
_REPEATED = {
    "id": "id + :shift",
    "position": "id + :shift",
    "time_ms": "time_ms - :earlier_ms",
    **{name: f":tag || {name}" for name in ("place", "journal", "about")},
    **{
        name: f"CASE {name} WHEN 'control' THEN {name} ELSE :tag || {name} END"
        for name in ("sample", "folded")
    },
}


def build(location, count, stations):
    with open_store(location) as store:
        fill(store, SEED, stations, SPAN.total_seconds() / SEED, datetime.now(UTC) - SPAN)
        times = count // SEED
        with store.writing() as connection:
            run = connection.exec_driver_sql
            run("PRAGMA cache_size = -2000000" if location.file else "SELECT 1")
            for copy in range(1, times):
                values = {"shift": copy * SEED, "seed": SEED, "tag": f"r{copy:03}"}
                values["earlier_ms"] = (times - copy) * SPAN // timedelta(milliseconds=1)
                for table in (results, lots):
                    columns = ", ".join(_REPEATED.get(name, name) for name in table.c.keys())  # noqa: SIM118
                    repeat = f"INSERT INTO {table} SELECT {columns} FROM {table} WHERE id <= :seed"
                    connection.execute(text(repeat), values)
                # Without commits, the log would grow as large as the database.
                run("COMMIT")
                run("BEGIN")
            run(f"UPDATE hub SET results = {count}, lots = {count}")
    if location.url:
        # The server does this by itself while a database grows at a mill's pace.
        with psycopg.connect(location.url, password=PASSWORD, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")


def requests(count):
    """Those that must take under 200 ms, and those that may take 3 s."""
    day = (datetime.now() - SPAN * (count // SEED) / 2).date()
    days = f"since={day}&until={day}"
    filters = {
        "all": "",
        "site": "site=mill-3",
        "station": "station=mill-3/line-3",
        "station by its name alone": "station=line-3",
        "product": "product=rye",
        "rare decision": "decision=outlier",
        "station and a product it lacks": "station=mill-0/line-0&product=rye",
        "site and a product it lacks": "site=mill-0&product=rye&decision=fail",
        "one day, far back": days,
        "site, decision, days": f"site=mill-3&decision=fail&until={day}",
        "one sample": "sample=T0050000",
        "an id of one result in 50": "sample=control",
    }
    searches = {f"history, {name}": f"/history?{query}" for name, query in filters.items()}
    searches |= {f"API results, {name}": f"/api/v1/results?{it}" for name, it in filters.items()}
    searches |= {
        "history, part of an id": "/history?sample=0050000",
        "history, part of no id": "/history?sample=absent",
        "history, a supplier that no result has": "/history?supplier=absent",
        "lots, a supplier that no lot has": "/lots?supplier=absent",
        "lots, one shift of any day": "/lots?shift=06:00 to 14:00",
        "API, 1,000 results": "/api/v1/results?limit=1000",
        "API lots": "/api/v1/lots?decision=fail",
    }
    return {
        "fleet": "/",
        "API stations": "/api/v1/stations",
        "station": "/stations/mill-0/line-0",
        "station, a month's trend": "/stations/mill-0/line-0?span=month",
        "history, a day": f"/history?{days}",
        "history, a day of a station": f"/history?{days}&station=mill-3/line-3",
        "history, a day's failures at a site": f"/history?{days}&site=mill-3&decision=fail",
        "lots, a day": f"/lots?{days}",
        "record": "/results/50001",
        "record of an id of one result in 50": "/results/50000",
        "lot": "/lots/1000",
        "healthz": "/healthz",
    }, searches


def report(client, count):
    for target, paths in zip(("200 ms", "3 s"), requests(count), strict=True):
        print(f" target {target}")
        for name, path in paths.items():
            answers = [client.get(path).raise_for_status() for _ in range(5)]
            median_s = statistics.median(answer.elapsed.total_seconds() for answer in answers)
            print(f"  {name}: {median_s * 1000:.0f} ms")


def measure(database, count, stations):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(Mosquitto(folder))
        settings = {"shared_buffers": "2GB", "max_wal_size": "4GB"}
        options = stack.enter_context(hub_options(database, **settings))
        build(Location.of(options[1] if options else folder / "hub"), count, stations)
        hub = stack.enter_context(Hub(folder / "hub", broker.url, *options)).start().serving()
        client = stack.enter_context(httpx.Client(base_url=hub.url, trust_env=False, timeout=60))
        print(f"{database}: {count:,} results, {stations:,} stations; median of five")
        report(client, count)
        [pages] = psutil.Process(hub.process.pid).children()
        print(f"  memory of the pages' process: {pages.memory_info().rss / 2**20:.0f} MiB")


def main(count="10000000", stations="100", *databases):
    for database in databases or ("sqlite", "postgresql"):
        measure(database, int(count), int(stations))


if __name__ == "__main__":
    main(*sys.argv[1:])
