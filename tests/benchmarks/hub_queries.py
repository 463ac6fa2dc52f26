"""Times pages and API calls on a large database, and watches the memory of the pages' process.

Arguments: the number of results (default 10,000,000, which needs 15 GB in the temporary folder),
the number of stations, and "sqlite" or "postgresql" (default: both).

100,000 results go through the hub's intake. SQL then repeats them, each time further in the past
and under other sample ids, so tables and indexes have their true size within minutes. The
repeats share their messages with the originals, and have no spectra.
"""

import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import psutil
import psycopg
from sqlalchemy import text

from nirmill_agent.hub.store.database import Location
from nirmill_agent.hub.store.migrations.opening import open_store
from nirmill_agent.hub.store.records.extremes import STEP_MS
from tests.support.hub import Hub
from tests.support.hub_records import fill
from tests.support.mosquitto import Mosquitto
from tests.support.postgresql import PASSWORD, hub_options

SEED, SPAN_STEPS = 100_000, 100
SPAN = timedelta(milliseconds=SPAN_STEPS * STEP_MS)
_REPEAT = [
    """INSERT INTO results SELECT id + :shift, site, station, :tag, seq, time, digest,
        CASE sample WHEN 'control' THEN sample ELSE :tag || sample END, product, status, kind,
        names, message FROM results WHERE id <= :seed""",
    """INSERT INTO lots SELECT id + :shift, site, station, :tag, number, time, digest, :tag || lot,
        revision, :tag || sample, product, message FROM lots WHERE id <= :seed""",
    """INSERT INTO catalog SELECT (record + :shift) * 2 + length(stream) % 2, stream,
        record + :shift, series, time_ms - :earlier_ms FROM seed_catalog""",
    """INSERT INTO sample_ids SELECT CASE folded WHEN 'control' THEN folded ELSE :tag || folded END,
        stream, time_ms - :earlier_ms, record + :shift FROM seed_sample_ids""",
    """INSERT INTO steps SELECT step - :earlier_steps, (:shift + 1) * 2, (:shift + :seed) * 2 + 1
        FROM seed_steps""",
    "INSERT INTO extremes SELECT series, step - :earlier_steps, by_name FROM seed_extremes",
]


def build(location, results, stations):
    with open_store(location) as store:
        now = datetime.fromtimestamp(time.time() * 1000 // STEP_MS * STEP_MS / 1000, UTC)
        fill(store, SEED, stations, SPAN.total_seconds() / SEED, now - SPAN)
        times = results // SEED
        with store.writing() as connection:
            run = connection.exec_driver_sql
            run("PRAGMA cache_size = -2000000" if location.file else "RESET enable_seqscan")
            for table in ("catalog", "sample_ids", "steps", "extremes"):
                run(f"CREATE TEMPORARY TABLE seed_{table} AS SELECT * FROM {table}")
            for copy in range(1, times):
                values = {"shift": copy * SEED, "seed": SEED, "tag": f"r{copy:03}"}
                values["earlier_steps"] = (times - copy) * SPAN_STEPS
                values["earlier_ms"] = values["earlier_steps"] * STEP_MS
                for statement in _REPEAT:
                    connection.execute(text(statement), values)
                # Without commits, the log would grow as large as the database.
                run("COMMIT")
                run("BEGIN")
            run(f"UPDATE series SET records = records * {times}")
            run(f"UPDATE counters SET results = {results}, lots = {results}")
    if location.url:
        # The server does this by itself while a database grows at a mill's pace.
        with psycopg.connect(location.url, password=PASSWORD, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")


def requests(results):
    day = (datetime.now() - SPAN * (results // SEED) / 2).date()
    filters = {
        "all": "",
        "site": "site=mill-3",
        "station": "station=mill-3/line-3",
        "product": "product=rye",
        "rare decision": "decision=outlier",
        "station and a product it lacks": "station=mill-0/line-0&product=rye",
        "one day, far back": f"since={day}&until={day}",
        "site, decision, days": f"site=mill-3&decision=fail&until={day}",
        "one sample": "sample=T0050000",
        "an id of one result in 50": "sample=control",
    }
    paths = {f"history, {name}": f"/history?{query}" for name, query in filters.items()}
    paths |= {f"API results, {name}": f"/api/v1/results?{query}" for name, query in filters.items()}
    return paths | {
        "history, part of an id": "/history?sample=0050000",
        "history, part of no id": "/history?sample=absent",
        "API, 1,000 results": "/api/v1/results?limit=1000",
        "API lots": "/api/v1/lots?decision=fail",
        "API stations": "/api/v1/stations",
        "fleet": "/",
        "station": "/stations/mill-0/line-0",
        "station, a month's trend": "/stations/mill-0/line-0?span=month",
        "record": "/results/50001",
        "healthz": "/healthz",
    }


def measure(database, results, stations):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(Mosquitto(folder))
        settings = {"shared_buffers": "2GB", "max_wal_size": "4GB"}
        options = stack.enter_context(hub_options(database, **settings))
        build(Location.of(options[1] if options else folder / "hub"), results, stations)
        hub = stack.enter_context(Hub(folder / "hub", broker.url, *options)).start().serving()
        client = stack.enter_context(httpx.Client(base_url=hub.url, trust_env=False, timeout=60))
        print(f"{database}: {results:,} results, {stations:,} stations; median (target 200 ms)")
        for name, path in requests(results).items():
            answers = [client.get(path).raise_for_status() for _ in range(5)]
            median_s = statistics.median(answer.elapsed.total_seconds() for answer in answers)
            print(f"  {name}: {median_s * 1000:.0f} ms")
        [pages] = psutil.Process(hub.process.pid).children()
        print(f"  memory of the pages' process: {pages.memory_info().rss / 2**20:.0f} MiB")


def main(results="10000000", stations="100", *databases):
    for database in databases or ("sqlite", "postgresql"):
        measure(database, int(results), int(stations))


if __name__ == "__main__":
    main(*sys.argv[1:])
