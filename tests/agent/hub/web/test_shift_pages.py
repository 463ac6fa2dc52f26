"""What a shift relies on, in a browser: failures stay in sight, and live pages are live."""

import re
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from playwright.sync_api import expect

from nirmill_agent.protocol.wire import timestamp
from tests.support import hub as scripted
from tests.support import pages
from tests.support.browser import PHONE, live, press, sign_in, verdict
from tests.support.hub_records import event
from tests.support.network import Cable
from tests.support.pages import PASSWORD, add_person, lot
from tests.support.station import write_recording

STATION_PAGE = "/stations/north-mill/intake-1"
# After this long without news, a page says so and connects again.
SILENCE_MS = 5000
GRADES = [{"name": "A", "bin": 4, "limits": {"protein": {"min": 12.5}}}, {"name": "B", "bin": 5}]
WHEAT = {"models": ["protein.onnx"], "limits": {"protein": {"min": 11.5}}, "grades": GRADES}


@pytest.fixture
def hub(new_hub, mosquitto):
    return new_hub(mosquitto.url).start().serving()


@pytest.fixture
def send(subscriber):
    return partial(pages.send, subscriber)


@pytest.fixture
def intake(new_station, mosquitto):
    """Its first two probes fail, and the next six pass."""
    station = new_station(
        mosquitto.url, products={"wheat": WHEAT | {"lot": {"scans": 3}}}, remote_commands=True
    )
    write_recording(station.folder / "scans.csv", [10, 10] + [13] * 6)
    return station.start()


def probe(station, sample, times):
    for _ in range(times):
        station.scan(sample=sample)


def test_a_truck_that_fails_early_stays_on_the_wall_until_it_is_acknowledged(
    page, hub, intake, command
):
    probe(intake, "T1", 2)
    probe(intake, "T2", 3)
    live(page, hub.url)
    expect(verdict(page)).to_have_text("Pass")
    failure = re.compile(r"Fail\s+T1\s+\d\d:\d\d\s+Protein must be at least 11.5")
    expect(page.locator(".card .failures")).to_contain_text(failure)
    expect(page.locator("#count")).to_have_text("1 station: 1 to look at, 0 fine")

    page.locator(".card").click()
    rows = page.locator("#live_recent tbody tr")
    expect(rows).to_have_text([re.compile(r"T2\s+Pass\s+Grade A, bin 4"), re.compile(r"T1\s+Fail")])
    assert '"name":"A ≥ 12.5"' in page.locator("#live_trends .plot").get_attribute("data-chart")
    expect(page.locator(".failures")).to_contain_text(failure)
    press(page, "Acknowledge")
    expect(page.get_by_text("Acknowledged 1 failure")).to_be_visible()
    command("tag", intake.file, "--sample", "T1", "tonnes=27.5")
    expect(rows.last).to_contain_text("27.5 t")
    expect(live(page, hub.url).locator("#count")).to_have_text("1 station: 1 fine")


def test_old_failures_go_and_a_stale_station_is_not_fine(page, hub, send):
    long_ago = timestamp(datetime.now(UTC) - timedelta(hours=9))
    send(scripted.health(1))
    send(scripted.result(1, time=long_ago))
    send(lot(1, decision="fail", opened=long_ago))
    expect(live(page, hub.url).locator("#count")).to_have_text("1 station: 1 to look at, 0 fine")
    for seq, outcome in enumerate(("fail", "fail", "fail", "pass"), 2):
        values = {"protein": scripted.measurement(10, outcome)}
        send(scripted.result(seq, time=timestamp(), values=values))
    expect(page.locator(".failures li")).to_contain_text(["00004", "00003"])
    expect(page.locator(".card footer")).to_contain_text("1 earlier failure")
    press(page, "Acknowledge")
    expect(page.locator(".failures li")).to_contain_text(["00002"])


@pytest.mark.parametrize("role", ["viewer", "operator", "manager"])
def test_live_pages_catch_up_after_a_cut_for_each_role(new_page, hub, send, command, role):
    add_person(command, hub, role, role)
    send(scripted.health(remote_commands=True))
    send(lot(1))
    with Cable(hub.port) as cable:
        url = f"http://127.0.0.1:{cable.port}"
        first = new_page()
        first.clock.install()
        sign_in(first, url, role)
        expect(first.locator(".card")).to_be_visible()
        changes = {STATION_PAGE: "T2", "/summaries": "Later & Sons", "/lots/1": "no longer holds"}
        tabs = {live(first.context.new_page(), url + path): it for path, it in changes.items()}
        errors = []
        for tab in tabs:
            tab.on("pageerror", errors.append)
        cable.cut()
        first.clock.fast_forward(SILENCE_MS)
        for tab in tabs:
            expect(tab.locator("#pulse")).to_have_text("Not live")
        send(lot(2, tags={"supplier": "Later & Sons"}))
        send(lot(3, sample="T1", id="lot-T1", revision=2))
        cable.mend()
        first.clock.fast_forward(SILENCE_MS)
        for tab, text in tabs.items():
            expect(tab.locator("#pulse")).to_have_text("Live")
            expect(tab.locator("main")).to_contain_text(text)
        first.goto(f"{url}/history")
        expect(first.locator("#pulse")).to_contain_text("As of")
    assert errors == []


def test_a_phone_shows_whole_sums_and_changes_a_trend_in_place(new_page, hub, intake):
    page = new_page(PHONE)
    probe(intake, "T1", 3)
    probe(intake, "T2", 3)
    counts = live(page, f"{hub.url}/summaries").locator(".counts span")
    expect(counts.first).to_be_visible()
    for box in (each.bounding_box() for each in counts.all()):
        assert (box["x"] + box["width"] < PHONE["width"], box["height"] < 30) == (True, True)

    live(page, hub.url + STATION_PAGE).get_by_label("Supplier").fill("half typ")
    (month := page.get_by_role("link", name="Month")).scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    month.click()
    expect(month).to_have_attribute("aria-current", "page")
    assert page.evaluate("scrollY") == scrolled > 0
    assert (page.get_by_label("Supplier").input_value(), page.url[-10:]) == (
        "half typ",
        "span=month",
    )


def test_events_tell_of_an_outage_and_of_an_alarm_that_is_over(page, hub, send):
    send(scripted.health(events=1))
    send(event(1, time=timestamp(), message="lot شركة 12, 3 probes"))
    expect(live(page, hub.url + "/display").locator(".card")).to_be_visible()
    events = live(page, hub.url + STATION_PAGE).locator("#live_events li")
    expect(events).to_contain_text([re.compile("alarm, now over.*\u2067شركة 12\u2069, 3")])
    send(scripted.ORIGIN | {"status": "offline"})
    expect(events.first).to_contain_text("offline")
    send(scripted.health(events=1))
    expect(events.first).to_contain_text(re.compile("back online.*Not heard from for"))


def test_passwords_are_typed_twice_and_a_removal_takes_two_clicks(page, hub, command):
    def fill(**fields):
        for name, text in fields.items():
            page.locator(f"main input[name={name}]:visible").first.fill(text)

    page.goto(f"{hub.url}/users")
    for again, said in (("a long passwrod", "passwords differ"), (PASSWORD, "Sign in")):
        fill(name="ada", password=PASSWORD, again=again)
        press(page, "Add the account")
        expect(page.locator("main")).to_contain_text(said)
    sign_in(page, f"{hub.url}/account", "ada")
    for present, said in (("a wrong one", "was wrong"), (PASSWORD, "is changed")):
        expect(page.locator("#pulse")).to_contain_text("As of")
        fill(present=present, password="another password", again="another password")
        press(page, "Change the password")
        expect(page.locator("output")).to_contain_text(said)

    command("token", "wall", "--data-dir", hub.data)
    page.goto(f"{hub.url}/users")
    page.get_by_text("wall", exact=True).click()
    page.get_by_text("Remove", exact=True).click()
    assert "wall" in command("user", "list", "--data-dir", hub.data).stdout
    press(page, "Yes, remove")
    expect(page.locator("output")).to_have_text("Removed wall.")
