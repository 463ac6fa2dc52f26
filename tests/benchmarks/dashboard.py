"""Page times with a million results stored, and the time from a scan to the screen."""

import statistics
import sys
import tempfile
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx

from nirmill_agent.hub.ingest.intake import Intake
from nirmill_agent.hub.store.database import open_store
from nirmill_agent.mqtt import Message
from nirmill_agent.protocol.wire import Topic, encode, timestamp
from tests.support.browser import WALL, chromium
from tests.support.hub import Hub, health, measurement, result, spectrum
from tests.support.mosquitto import Mosquitto
from tests.support.station import Station

RESULTS = 1_000_000
START = datetime(2025, 1, 1, tzinfo=UTC)
PAGES = {
    "fleet": "/",
    "station": "/stations/big-mill/line-0",
    "history": "/history",
    "history, far back": "/history?older_than=1000",
    "one sample": "/history?sample=T0500000",
    "part of an id": "/history?sample=50000",
    "part of every id": "/history?sample=t0",
    "part of no id": "/history?sample=absent",
    "an id used 20,000 times": "/history?sample=control",
    "product": "/history?product=rye",
    "days": "/history?since=2025-03-01&until=2025-03-02",
    "station, product, days": "/history?station=big-mill/line-1&product=rye&until=2025-02-01",
    "station and a product it lacks": "/history?station=big-mill/line-0&product=rye",
    "record": "/results/500001",
    "record of that much used id": "/results/500000",
}


def fill(folder, stations):
    """A result every 30 s, in turn from each station, through the hub's own intake."""
    with open_store(folder) as database, database:
        database.executescript("PRAGMA cache_size = -500000; PRAGMA synchronous = OFF")
        intake = Intake(database, "hub")

        def take(kind, message):
            topic = Topic("big-mill", message["station"], kind)
            intake.take(Message(str(topic), encode(message | {"site": "big-mill"})))

        for number in range(stations):
            take("health", health(RESULTS // stations, station=f"line-{number}"))
        for index in range(RESULTS):
            seq, line = index // stations + 1, index % stations
            place = {"station": f"line-{line}", "time": timestamp(START + timedelta(0, 30 * index))}
            values = {
                name: measurement(12 + seq % 7 / 10) for name in ("protein", "moisture", "ash")
            }
            sample = "control" if index % 50 == 49 else f"T{index:07}"
            product = ("wheat", "rye")[line % 2]
            take("result", result(seq, **place, values=values, sample=sample, product=product))
            take("spectrum", spectrum(seq, **place))
            if index % 20_000 == 0:
                database.commit()
        for account in intake.accounts.values():
            account.save()


def time_pages(client):
    times_ms = {}
    for name, path in PAGES.items():
        answers = [client.get(path).raise_for_status() for _ in range(5)]
        times_ms[name] = 1000 * statistics.median(a.elapsed.total_seconds() for a in answers)
    return times_ms


def time_to_screen(hub, station, path):
    """From just before a scan is asked for until the browser shows its id."""
    with chromium() as browser:
        page = browser.new_page(viewport=WALL)
        page.goto(hub.url + path)
        page.get_by_text("Live", exact=True).wait_for()
        page.evaluate("""new MutationObserver(() => {
            for (const id of document.querySelectorAll(".verdict .sample")) {
                (window.seen ??= {})[id.textContent] ??= Date.now();
            }
        }).observe(document.body, { subtree: true, childList: true, characterData: true })""")
        delays_ms = []
        for number in range(20):
            sample, began = f"{time.time_ns()}", time.time()
            station.scan(sample=sample)
            time.sleep(0.3 + number / 100)
            while not (seen := page.evaluate("id => window.seen?.[id]", sample)):
                time.sleep(0.05)
            delays_ms.append(seen - 1000 * began)
    return delays_ms


def download(url, report):
    began = time.monotonic()
    with httpx.stream("GET", f"{url}/history.csv", trust_env=False, timeout=300) as response:
        lines = sum(chunk.count(b"\n") for chunk in response.iter_raw())
    report.append(f"that download: {lines - 1:,} rows in {time.monotonic() - began:.0f} s")


def main(stations):
    with (
        tempfile.TemporaryDirectory() as folder,
        Mosquitto(Path(folder)) as broker,
        Hub(Path(folder, "hub"), broker.url) as hub,
        Station(Path(folder, "station"), broker.url) as station,
        httpx.Client(base_url=hub.url, trust_env=False, timeout=60) as client,
    ):
        fill(hub.data, stations)
        hub.start().serving()
        station.start().scan()
        print(f"{RESULTS:,} results from {stations} stations; median of 5, in ms (target 200)")
        for name, time_ms in time_pages(client).items():
            print(f"  {name:<32}{time_ms:5.0f}")
        for name, path in (("fleet", "/"), ("station", "/stations/north-mill/intake-1")):
            worst = max(time_to_screen(hub, station, path))
            print(f"scan to {name} page, worst of 20: {worst:.0f} ms (target 1,000)")
        report = []
        downloader = threading.Thread(target=download, args=(hub.url, report))
        downloader.start()
        print(f"slowest page during a full download: {max(time_pages(client).values()):.0f} ms")
        downloader.join()
        print(*report)


if __name__ == "__main__":
    main(stations=int(sys.argv[1]) if sys.argv[1:] else 200)
