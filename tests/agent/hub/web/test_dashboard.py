"""Headless Chromium on the fleet, trends and history of a real hub, with a real broker."""

import csv
import json
import re
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from playwright.sync_api import expect
from python_calamine import CalamineWorkbook

from nirmill_agent.protocol.wire import timestamp
from tests.support import hub as scripted
from tests.support import pages
from tests.support.browser import PHONE, WALL, boxes, live, verdict
from tests.support.certificates import Authority
from tests.support.cli import rows
from tests.support.network import Cable
from tests.support.pages import PASSWORD, add_person, lot
from tests.support.tools import wait_until

STATION_PAGE = "/stations/north-mill/intake-1"
MARKUP = "<img src=x onerror=alert(1)>'"
FORMULA = '=HYPERLINK("x")'
# Notes what the charts write and draw, in the page's own pixels.
WATCH_CANVASES = """
window.fonts = [];
const { fillText } = CanvasRenderingContext2D.prototype;
CanvasRenderingContext2D.prototype.fillText = function (...given) {
    fonts.push(parseFloat(this.font) / devicePixelRatio);
    fillText.apply(this, given);
};"""
# The pixels of a chart that have a colour, as fractions of its width and height.
PIXELS_OF = """(canvas, [r, g, b]) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const found = [];
    for (let at = 0; at < data.length; at += 4) {
        if (data[at] === r && data[at + 1] === g && data[at + 2] === b && data[at + 3] === 255) {
            const row = at / 4 / canvas.width;
            found.push([row % 1, Math.floor(row) / canvas.height]);
        }
    }
    return found;
}"""


@pytest.fixture
def hub(new_hub, mosquitto):
    return new_hub(mosquitto.url, environment={"TZ": "Asia/Tokyo"}).start().serving()


@pytest.fixture
def send(subscriber):
    return partial(pages.send, subscriber)


def ago(seconds):
    return timestamp(datetime.now(UTC) - timedelta(seconds=seconds))


def test_the_fleet_and_a_station_follow_results_and_outages(page, hub, mosquitto, new_station):
    live(page, hub.url)
    expect(page.get_by_text("No station has reported yet")).to_be_visible()
    station = new_station(mosquitto.url).start()
    card = page.locator(".card")
    expect(card).to_contain_text(re.compile("Online.*No results yet.*No alarms", re.S))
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
    expect(verdict(page)).to_have_text("Offline")
    mosquitto.kill()
    expect(page.get_by_text("No results can arrive")).to_be_visible()


def test_a_wall_fits_twelve_holds_still_and_outlives_a_cut(page, hub, send):
    def report(number, seq, part, **changes):
        line = {"station": f"line-{number:02}"}
        values = {"protein": part, "ash": scripted.measurement(0.5, None)}
        send(scripted.result(seq, **line, time=timestamp(), values=values, **changes))

    dead = scripted.health()["instrument"] | {"connected": False}
    for number in range(12):
        health = scripted.health(1, station=f"line-{number:02}")
        send(health | ({"instrument": dead} if number == 7 else {}))
        report(number, 1, scripted.measurement(*((10, "fail") if number == 9 else ())))
    with Cable(hub.port) as cable:
        url = f"http://127.0.0.1:{cable.port}"
        wait_until(lambda: hub.count() == 12)
        live(page, url)
        expect(page.locator("#count")).to_have_text("12 stations: 1 down, 1 to look at, 10 fine")
        expect(verdict(page)).to_have_text(["Instrument down", "Fail", *["Pass"] * 10])
        expect(page.locator(".card").first.locator(".online, .verdict.pass")).to_have_count(0)
        for screen in ({"width": 1280, "height": 720}, WALL):
            page.set_viewport_size(screen)
            assert page.evaluate("document.documentElement.scrollHeight") <= screen["height"]
        places = boxes(page, ".card, .plot")

        wild = scripted.measurement(-3236, "inconclusive", "outlier")
        report(9, 2, wild, status="outlier", reasons=["a long reason " * 9] * 9, sample="W" * 200)
        expect(verdict(page).nth(1)).to_have_text("Outlier")
        assert boxes(page, ".card, .plot") == places
        report(9, 3, scripted.measurement())
        expect(verdict(page).nth(1)).to_have_text("Pass")
        expect(page.locator(".card").nth(1)).to_contain_text("line-09")

        cable.cut()
        expect(page.get_by_text("lost the hub")).to_be_visible()
        assert not re.search(r"(?i) ago|online|fine", page.locator("main").inner_text())
        assert boxes(page, ".card, .plot") == places
        cable.mend()
        expect(page.locator("#pulse")).to_have_text("Live")
        expect(page.locator("main")).to_contain_text(" s ago")

        page.goto(f"{url}/stations/north-mill/new-line")
        expect(page.get_by_text("has not heard")).to_be_visible()
        send(scripted.health(station="new-line"))
        expect(page.get_by_text("No results yet")).to_be_visible()


def test_trends_show_time_failures_and_changed_limits(new_page, hub, send):
    def part(seq):
        if seq == 45:
            return scripted.measurement(-3236, "inconclusive", "outlier")
        value, outcome = (10.5, "fail") if seq == 5 else (13, "pass")
        return scripted.measurement(value, limit={"min": 11 + (seq > 40), "outcome": outcome})

    send(scripted.health(80))
    for seq in range(1, 81):
        # A result every 30 s, and none for 20 minutes after the 40th.
        time, values = ago((80 - seq) * 29 + 1200 * (seq <= 40)), {"protein": part(seq)}
        values["ash"] = scripted.measurement(0.5, None)
        send(scripted.result(seq, time=time, values=values, status=part(seq)["status"]))
    wait_until(lambda: hub.count() == 80)
    for pixel_ratio in (1, 2, 3):
        page = new_page(PHONE, device_scale_factor=pixel_ratio, timezone_id="America/Lima")
        check_trend(page, hub)


def check_trend(page, hub):
    page.add_init_script(WATCH_CANVASES)
    live(page, f"{hub.url}{STATION_PAGE}?span=hour")
    chart = page.get_by_role("img", name="Protein trend")
    assert min(page.evaluate("fonts")) >= 11
    spec = json.loads(chart.get_attribute("data-chart"))
    assert (len(spec["x"]), spec["offset_s"][0][1]) == (80, 9 * 3600)

    def pixels(colour):
        return chart.locator("canvas").evaluate(PIXELS_OF, list(bytes.fromhex(colour)))

    line, red, purple = pixels("1c5fa8"), pixels("b3261e"), pixels("6a3fb5")
    assert not [x for x, _ in line if 0.45 < x < 0.62], "the outage is drawn over"
    old_limit, new_limit = (
        [y for x, y in red if least < x < most] for least, most in ((0.3, 0.4), (0.8, 0.9))
    )
    assert min(old_limit) > max(new_limit)
    assert min(y for _, y in purple) > max(old_limit), "the outlier is not at the lower edge"
    assert len({round(x, 1) for x, _ in purple}) == 1
    ring = page.get_by_role("img", name="Ash trend").locator("canvas")
    assert ring.evaluate(PIXELS_OF, list(bytes.fromhex("6a3fb5"))), "the other value looks trusted"
    x, y = max(red, key=lambda pixel: pixel[1])
    size = chart.bounding_box()
    chart.click(position={"x": x * size["width"], "y": y * size["height"]})
    expect(verdict(page)).to_have_text("Fail")
    expect(page.locator(".verdict")).to_contain_text("00005")
    expect(page.locator(".facts")).to_contain_text("JST (UTC+09:00)")


def test_history_finds_samples_and_keeps_their_ids_as_text(
    page, hub, mosquitto, new_station, command
):
    station = new_station(mosquitto.url).start()
    samples = [*(f"{number:05}" for number in range(50)), "<r><&</r>", "ΣΊΤΟΣ 7", MARKUP, FORMULA]
    for sample in samples:
        station.scan(sample=sample)
    station.ask("correct", seq=1, sample="Müller 1", by="lab", why="a typo")
    hub.wait_for(len(samples))
    wait_until(lambda: rows(command("export", hub.data))[0]["sample"] == "Müller 1")
    page.goto(hub.url)
    page.get_by_role("link", name="History").click()
    found = page.locator("td.sample a")
    expect(page.locator("h2")).to_contain_text(re.compile("54 results.*JST"))
    expect(found).to_have_text(samples[:3:-1])
    page.get_by_role("link", name="Older").click()
    expect(found).to_have_text([*samples[3:0:-1], "Müller 1"])

    def download(name):
        with page.expect_download() as started:
            page.get_by_role("link", name=name).click()
        if "Excel" in name:
            with started.value.path().open("rb") as file:
                header, *cells = (
                    CalamineWorkbook.from_filelike(file)
                    .get_sheet_by_index(0, load_merged_cells=False)
                    .to_python()
                )
            return [dict(zip(header, row, strict=True)) for row in cells]
        return list(csv.DictReader(started.value.path().read_text("utf-8-sig").splitlines()))

    table, sheet = download("Download CSV"), download("Download Excel")
    assert [row | {"local_time": ""} for row in table] == [
        row | {"local_time": ""} for row in rows(command("export", hub.data))
    ]
    assert [row["sample"] for row in table[-2:]] == [MARKUP, f"'{FORMULA}"]
    assert [row["sample"] for row in sheet[1:]] == samples[1:]
    assert str(sheet[0]["local_time"]) == page.locator("td.time").last.inner_text()
    assert float(download("With spectra")[0]["950"]) == pytest.approx(0.6)

    def search(**fields):
        for label, text in fields.items():
            page.get_by_label(label.replace("_", " "), exact=True).fill(text)
        with page.expect_navigation():
            page.get_by_role("button", name="Search").click()

    page.get_by_label("Decision").select_option("Fail")
    search(From="2020-01-01")
    expect(page.locator("h2")).to_contain_text("18 results")
    assert [row["decision"] for row in download("With spectra")] == ["fail"] * 18
    page.get_by_label("Decision").select_option("All")
    for typed, sample in (
        ("σίτος\u3000 7", "ΣΊΤΟΣ 7"),
        ("MU\u0308LL", "Müller 1"),
        ("00000", "Müller 1"),
    ):
        search(Sample_id=typed)
        expect(found).to_have_text([sample])
    expect(page.locator("td.sample")).to_contain_text("corrected from 00000")
    search(To="2020-01-02")
    expect(page.get_by_text("No results match")).to_be_visible()
    search(To="", Sample_id=MARKUP)
    found.click()
    expect(page.locator(".verdict .sample")).to_have_text(MARKUP)
    expect(page).to_have_title(f"Sample {MARKUP} · nirmill")


def test_doubtful_simulated_and_old_results_are_marked_on_a_phone(new_page, hub, send):
    def publish(seq, **changes):
        values = {
            name: scripted.measurement(value, None, unit="cP")
            for name, value in (("peak", 2200), ("trough", 1300), ("final", 3200))
        }
        genuine = {"brand-a": {"verdict": "genuine", "score": 0.4, "model": "m"}}
        result = scripted.result(seq, values=values, authenticity=genuine, time=timestamp())
        send(result | {"simulated": True} | changes)

    send(scripted.health(seq=10, oldest_seq=10, remote_commands=True))
    send(lot(sample="W" * 200))
    publish(10, sample="W" * 200)
    page = live(new_page(PHONE), hub.url)
    expect(page.locator(".card")).to_contain_text(re.compile("Simulated.*9 results in known", re.S))
    for path in (
        "/",
        "/history",
        "/results/1",
        "/lots",
        "/lots/1",
        "/summaries",
        "/users",
        STATION_PAGE,
    ):
        assert page.goto(hub.url + path).ok
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], path
    expect(verdict(page)).to_have_text("Genuine")
    expect(page.get_by_role("img", name="Pasting sketch").locator("canvas")).to_be_visible()
    places = boxes(page, ".verdict, .tile, .plot, #scan")

    publish(11, status="outlier", reasons=["no calibration sample is close to this one (NH)"])
    expect(verdict(page)).to_have_text("Outlier")
    assert boxes(page, ".verdict, .tile, .plot, #scan") == places
    assert "(NH)" not in page.locator(".why").inner_text()
    page.get_by_text("More").click()
    expect(page.get_by_text("No calibration sample is close")).to_be_visible()
    expect(page.locator(".current .pass")).to_have_count(0)
    expect(page.locator(".results tbody tr").first.locator(".number:not(.doubtful)")).to_have_count(
        0
    )
    expect(page.get_by_role("img", name="Pasting sketch")).to_have_count(0)
    expect(page.locator(".stale-mark")).to_have_count(0)
    send(scripted.health(seq=12, oldest_seq=10))
    expect(page.locator(".stale-mark")).to_have_text("Stale: a newer result has not arrived yet")
    publish(12, time="2020-01-01T00:00:00.000Z")
    expect(page.locator(".stale-mark")).to_have_text("Stale: no recent scan")


def test_signing_out_over_tls_leaves_nothing_in_any_window(
    page, mosquitto, new_hub, send, command, tmp_path
):
    certificate, key = Authority(tmp_path).issue("hub")
    hub = new_hub(mosquitto.url, "--tls-cert", certificate, "--tls-key", key)
    add_person(command, hub, "ada")
    url = hub.start().serving().url.replace("http", "https")
    send(scripted.result(sample="truck-7"))
    wait_until(hub.count)
    page.goto(f"{url}/history?sample=truck")
    for guess, outcome in (("wrong", "Wrong password"), (PASSWORD, "truck-7")):
        page.get_by_label("Name").fill("ada")
        page.get_by_label("Password").fill(guess)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_text(outcome)).to_be_visible()
    hub.kill().start().serving()
    other_window = live(page.context.new_page(), f"{url}/results/1")
    page.get_by_role("button", name="Sign out").click()
    expect(other_window.get_by_label("Password")).to_be_visible()
    expect(page.get_by_label("Password")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Password")).to_be_visible()
    expect(page.get_by_text("truck-7")).to_have_count(0)


def test_even_a_crowded_certificate_prints_on_one_page(page, hub, send):
    for seq in range(1, 13):
        send(scripted.result(seq))
    for number, size in enumerate((3, 5, 8, 12), 1):
        values = {
            f"property_{index}": scripted.measurement(new_harvest=True, model=f"model{index % 4}")
            for index in range(size)
        }
        tags = {
            f"tag {index}": "some words " * (23 if size in (3, 12) else 4) for index in range(size)
        }
        tags |= dict.fromkeys(("supplier", "ticket"), "شركة المطاحن " * 19) if size == 3 else {}
        revised = "a probe was another load's, " * size
        scans = list(range(1, size + 1))
        send(
            lot(number, values=values, tags=tags, scans=scans, revised=revised, simulated=True),
        )
        wait_until(lambda number=number: page.goto(f"{hub.url}/lots/{number}").ok)
        page.get_by_role("button", name="Issue the certificate").click()
        expect(page.get_by_role("button", name="Print")).to_be_visible()
        for paper in ("A4", "Letter"):
            assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format=paper))) == 1, size
