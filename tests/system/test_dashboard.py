"""Headless Chromium on the pages of a real hub, with a real broker and stations."""

import csv
import re

import pytest
from playwright.sync_api import expect

from nirmill_agent.protocol.wire import timestamp
from tests.support import hub as scripted
from tests.support.browser import PHONE
from tests.support.certificates import Authority

STATION_PAGE = "/stations/north-mill/intake-1"
MARKUP = "<img src=x onerror=alert(1)>"
FORMULA = '=HYPERLINK("x")'


@pytest.fixture
def hub(new_hub, mosquitto):
    return new_hub(mosquitto.url).start().serving()


def live(page, url):
    page.goto(url)
    expect(page.locator("#pulse")).to_have_text("Live")


def verdict(page):
    return page.locator(".verdict strong")


def test_the_fleet_and_a_station_follow_results_and_outages(page, hub, mosquitto, new_station):
    live(page, hub.url)
    expect(page.get_by_text("No station has reported yet")).to_be_visible()
    station = new_station(mosquitto.url).start()
    card = page.locator(".card")
    expect(card).to_contain_text(re.compile("Online.*No results yet.*Backlog 0.*No alarms", re.S))
    station.scan(sample="00417")
    expect(card).to_contain_text(re.compile("Pass.*00417.*12.00", re.S))

    card.click()
    expect(page.locator(".tile")).to_contain_text(
        re.compile("11.75 to 12.25.*at least 11.5 %", re.S)
    )
    expect(page.get_by_text("does not allow remote commands")).to_be_visible()
    expect(page.get_by_role("button", name="Scan now")).to_have_count(0)
    for word, why in (("Fail", "must be at least 11.5 %"), ("Inconclusive", "either side")):
        station.scan()
        expect(verdict(page)).to_have_text(word)
        expect(page.locator(".why")).to_contain_text(why)
    for chart in ("Protein", "Spectrum"):
        expect(page.get_by_role("img", name=chart).locator("canvas")).to_be_visible()

    station.kill()
    expect(page.locator(".stale-mark")).to_have_text("Stale: the station is offline")
    mosquitto.kill()
    expect(page.get_by_text("No results can arrive")).to_be_visible()
    hub.kill()
    expect(page.get_by_text("lost the hub")).to_be_visible()
    hub.launch()
    expect(page.locator("#pulse")).to_have_text("Live")


def test_an_operator_references_labels_scans_and_corrects(page, hub, mosquitto, new_station):
    products = {name: {"models": ["protein.onnx"]} for name in ("rye", "wheat")}
    products["wheat"]["limits"] = {"protein": {"min": 11.5}}
    station = new_station(mosquitto.url, remote_commands=True, products=products)
    station.on_bench(window="white").start()
    live(page, hub.url)
    expect(page.locator(".card")).to_contain_text("Alarm.")
    page.locator(".card").click()
    answer, health = page.locator("output"), page.locator("#live_health")
    expect(health).to_contain_text("missing")

    page.get_by_label("Sample id").fill("too-early")
    page.get_by_role("button", name="Scan now").click()
    expect(answer).to_contain_text(re.compile("Not done.*product"))
    expect(page.get_by_label("Sample id")).to_have_value("too-early")
    page.get_by_label("Product").select_option("wheat")
    expect(answer).to_contain_text("wheat")
    page.get_by_text("Take a reference").click()
    for subject in ("dark", "white"):
        page.get_by_role("button", name=f"Take {subject}").click()
        expect(answer).to_contain_text(f"The {subject} reference was taken")
    expect(health).to_contain_text(re.compile(r"White reference\s*\d+ s old"))

    # As a barcode reader types, with the cursor elsewhere and the page updating meanwhile.
    page.locator("h1").click()
    page.keyboard.type("004")
    station.on_bench(window=11, temperature_c=26.5).scan(sample="meanwhile")
    expect(verdict(page)).to_have_text("Fail")
    page.keyboard.type("17\n")
    expect(page.locator("#next-sample")).to_have_text("Next scan: 00417")
    expect(page.get_by_label("Sample id")).to_be_empty()
    station.on_bench(window=12)
    page.get_by_role("button", name="Scan now").click()
    expect(answer).to_have_text("Scanned 00417: Pass.")
    expect(page.get_by_label("Product")).to_have_value("wheat")

    page.get_by_role("link", name="00417", exact=True).click()
    expect(page.locator(".facts")).to_contain_text("Referenced")
    page.get_by_text("Correct the id").click()
    for label, text in (("Right id", "00471"), ("Your name", "lab"), ("Reason", "digits swapped")):
        page.get_by_label(label).fill(text)
    page.get_by_role("button", name="Record the correction").click()
    expect(page.locator("#live_corrections")).to_contain_text("00417 became 00471: digits swapped")
    expect(page.locator(".verdict")).to_contain_text("00471")


def test_history_finds_samples_and_keeps_their_ids_as_text(page, hub, mosquitto, new_station):
    station = new_station(mosquitto.url).start()
    samples = [*(f"truck-{number:03}" for number in range(55)), MARKUP, FORMULA]
    for sample in samples:
        station.scan(sample=sample)
    hub.wait_for(len(samples))
    page.goto(hub.url)
    page.get_by_role("link", name="History").click()
    found = page.locator("td.sample")
    expect(found).to_have_text(samples[:6:-1])
    page.get_by_role("link", name="Older").click()
    expect(found).to_have_text(samples[6::-1])

    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    with download.value.path().open(encoding="utf-8-sig") as file:
        table = list(csv.DictReader(file))
    assert table == hub.export()
    assert [row["sample"] for row in table[-2:]] == [MARKUP, f"'{FORMULA}"]

    def search(**fields):
        for label, text in fields.items():
            page.get_by_label(label.replace("_", " "), exact=True).fill(text)
        with page.expect_navigation():
            page.get_by_role("button", name="Search").click()

    page.get_by_label("Product").select_option("wheat")
    search(Sample_id="TRUCK-05", From="2020-01-01")
    expect(found).to_have_text(samples[54:49:-1])
    search(To="2020-01-02")
    expect(page.get_by_text("No results match")).to_be_visible()
    search(To="", Sample_id=MARKUP)
    found.get_by_role("link").click()
    expect(page.locator(".verdict .sample")).to_have_text(MARKUP)
    expect(page).to_have_title(f"Sample {MARKUP} · nirmill")


def test_doubtful_simulated_and_old_results_are_marked_on_a_phone(page, hub, subscriber):
    def publish(seq, **changes):
        values = {
            name: scripted.measurement(value, None, changes.get("status", "ok"), unit="cP")
            for name, value in (("peak", 2200), ("trough", 1300), ("final", 3200))
        }
        genuine = {"brand-a": {"verdict": "genuine", "score": 0.4, "model": "m"}}
        result = scripted.result(seq, values=values, authenticity=genuine, time=timestamp())
        subscriber.publish(f"{scripted.TOPIC}/result", result | {"simulated": True} | changes)

    subscriber.publish(f"{scripted.TOPIC}/health", scripted.health(seq=10, oldest_seq=10))
    publish(10, sample="W" * 200)
    page.set_viewport_size(PHONE)
    live(page, hub.url)
    expect(page.locator(".card")).to_contain_text(re.compile("Simulated.*9 results in known", re.S))
    for path in ("/", "/history", "/results/1", STATION_PAGE):
        page.goto(hub.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], path
    expect(verdict(page)).to_have_text("Genuine")
    expect(page.get_by_role("img", name="Pasting sketch").locator("canvas")).to_be_visible()

    publish(11, status="outlier", reasons=["no calibration sample is close to this one (NH)"])
    expect(verdict(page)).to_have_text("Outlier")
    expect(page.locator(".why")).to_contain_text("No calibration sample is close")
    expect(page.locator(".current .pass")).to_have_count(0)
    expect(page.get_by_role("img", name="Pasting sketch")).to_have_count(0)
    expect(page.locator(".stale-mark")).to_have_count(0)
    subscriber.publish(f"{scripted.TOPIC}/health", scripted.health(seq=12, oldest_seq=10))
    expect(page.locator(".stale-mark")).to_have_text("Stale: a newer result has not arrived yet")
    publish(12, time="2020-01-01T00:00:00.000Z")
    expect(page.locator(".stale-mark")).to_have_text("Stale: no recent scan")


def test_a_password_over_tls_admits_a_browser(page, mosquitto, new_hub, tmp_path):
    certificate, key = Authority(tmp_path).issue("hub")
    password = {"NIRMILL_DASHBOARD_PASSWORD": "mühle & co"}
    hub = new_hub(mosquitto.url, "--tls-cert", certificate, "--tls-key", key, environment=password)
    url = hub.start().serving().url.replace("http", "https")
    page.goto(f"{url}/history?sample=a")
    for guess, outcome in (("wrong", "Wrong password"), ("mühle & co", "No results match")):
        page.get_by_label("Password").fill(guess)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_text(outcome)).to_be_visible()
    hub.kill().start().serving()
    live(page, url)
    page.get_by_role("button", name="Sign out").click()
    page.goto(url)
    expect(page.get_by_label("Password")).to_be_visible()
