"""The time from a scan to the screen, how still the pages hold, and the time that downloads take.

The argument is the number of stored results (default 100,000). `hub_queries` times the pages.
"""

import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

from nirmill_agent.hub.store.database import Location
from nirmill_agent.hub.store.upkeep.opening import open_store
from tests.support.browser import WALL, boxes, chromium, live
from tests.support.hub import Hub
from tests.support.hub_records import fill
from tests.support.mosquitto import Mosquitto
from tests.support.pages import Visitor
from tests.support.station import Station

SCANS = 20
NOTE_WHEN_SEEN = """new MutationObserver(() => {
    for (const id of document.querySelectorAll(".verdict .sample")) {
        (window.seen ??= {})[id.textContent] ??= Date.now();
    }
}).observe(document.body, { subtree: true, childList: true, characterData: true })"""


def watch_scans(page, station):
    """Return the longest wait for an id to show, and how often a chart moved.

    The scans pass, fail and are inconclusive in turn.
    """
    page.evaluate(NOTE_WHEN_SEEN)
    delays_ms, moves, places = [], 0, boxes(page, ".plot")
    for number in range(SCANS):
        sample, began = f"{time.time_ns()}", time.time()
        station.scan(sample=sample)
        time.sleep(0.3 + number / 100)
        while not (seen := page.evaluate("id => window.seen?.[id]", sample)):
            time.sleep(0.05)
        delays_ms.append(seen - 1000 * began)
        before, places = places, boxes(page, ".plot")
        moves += before != places
    return max(delays_ms), moves


def median_ms(visitor, path, times=5):
    answers = [visitor.get(path, timeout=600).raise_for_status() for _ in range(times)]
    return 1000 * statistics.median(answer.elapsed.total_seconds() for answer in answers)


def main(results):
    with (
        tempfile.TemporaryDirectory() as folder,
        Mosquitto(Path(folder)) as broker,
        Hub(Path(folder, "hub"), broker.url) as hub,
        Station(Path(folder, "station"), broker.url) as station,
        Visitor(hub) as visitor,
        chromium() as browser,
        ThreadPoolExecutor() as pool,
    ):
        with open_store(Location(hub.data)) as store:
            fill(store, results, 11, 1, datetime.now(UTC) - timedelta(seconds=results))
        hub.start().serving()
        station.start().scan()
        print(f"{results:,} results from 12 stations")
        for name, path in (("fleet", "/"), ("station", "/stations/north-mill/intake-1")):
            with live(browser.new_page(viewport=WALL), hub.url + path) as page:
                worst_ms, moves = watch_scans(page, station)
            print(f"  scan to {name} page, worst of {SCANS}: {worst_ms:.0f} ms (target 1,000)")
            print(f"  its charts moved {moves} times")
        for path in ("/lots", "/summaries?since=", "/summaries?since=&by=shift"):
            print(f"  {path}, with {results // 30:,} lots: {median_ms(visitor, path):.0f} ms")
        whole = pool.submit(median_ms, visitor, "/history.csv", 1)
        print(f"  history during a full download: {median_ms(visitor, '/history'):.0f} ms")
        print(f"  that download: {whole.result() / 1000:.1f} s")
        excel_s = median_ms(visitor, "/history.xlsx?station=line-0", 1) / 1000
        print(f"  Excel file of {results // 11:,} rows: {excel_s:.1f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
