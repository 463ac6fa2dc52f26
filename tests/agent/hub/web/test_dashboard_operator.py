"""An operator at the browser, with a real hub, broker and station."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import boxes, live, verdict
from tests.support.intake import intake, probe
from tests.support.network import Cable
from tests.support.pages import PASSWORD

STATION_PAGE = "/stations/north-mill/intake-1"
PRODUCTS = {
    "rye": {"models": ["protein.onnx"]},
    "wheat": {"models": ["protein.onnx"], "limits": {"protein": {"min": 11.5}}},
}


@pytest.fixture
def hub(new_hub, mosquitto):
    return new_hub(mosquitto.url).start().serving()


def panel(page, url):
    live(page, url).locator(".card").click()
    expect(page.locator("#pulse")).to_have_text("Live")
    return page.get_by_role("button", name="Scan now"), page.locator("output")


def test_an_operator_references_labels_scans_and_corrects(
    page, hub, mosquitto, new_station, command, tmp_path
):
    station = new_station(mosquitto.url, remote_commands=True, products=PRODUCTS)
    station.on_bench(window="white").start()
    (tmp_path / "password").write_text(PASSWORD)
    who = ("Ada", "--role", "operator", "--password-file", tmp_path / "password")
    command("user", "add", *who, "--data-dir", hub.data)
    page.goto(hub.url)
    page.get_by_label("Name").fill("ada")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator(".card")).to_contain_text(re.compile("alarm", re.I))
    scan, answer = panel(page, hub.url)
    expect(page.locator("#live_health")).to_contain_text("missing")
    place = boxes(page, "#scan")

    page.get_by_label("Sample id").fill("too-early")
    scan.click()
    expect(answer).to_contain_text(re.compile("Not done.*product"))
    assert not re.search(r"--\w|nirmill \w", page.locator("main").inner_text())
    expect(page.get_by_label("Sample id")).to_have_value("too-early")
    page.locator("#products summary").click()
    page.get_by_role("button", name="rye").click()
    expect(page.locator("#products summary")).to_have_text("Product: rye")
    page.keyboard.type("PRODUCT:WHEAT\n")
    expect(page.locator("#products summary")).to_have_text("Product: wheat")
    page.get_by_text("Take a reference").click()
    for subject in ("dark", "white"):
        page.get_by_role("button", name=f"Take {subject}").click()
        expect(answer).to_contain_text(f"The {subject} reference was taken")

    # As a barcode reader types: with the products open, and the page updating meanwhile.
    page.locator("#products summary").click()
    page.keyboard.type("r  04")
    station.on_bench(window=11, temperature_c=26.5).scan(sample="meanwhile")
    expect(verdict(page)).to_have_text("Fail")
    page.keyboard.type("17\n")
    expect(page.locator("#next-sample")).to_have_text("Next scan: r 0417")
    expect(page.locator(".stale-mark")).to_have_text("This is the previous sample")
    assert boxes(page, "#scan") == place
    station.on_bench(window=12)
    scan.dblclick(delay=100)
    expect(answer).to_have_text("Scanned r 0417: Pass.")
    page.keyboard.type("CHECK-CELL\n")
    scan.click()
    station.wait_for(lambda health: health["check_cell"])
    assert [(row["sample"], row["product"], row["kind"]) for row in station.messages()][1:] == [
        ("r 0417", "wheat", "sample"),
        ("check-cell", "wheat", "check"),
    ]

    page.locator("td.sample").get_by_role("link", name="r 0417").click()
    expect(page.locator(".facts")).to_contain_text("Referenced")
    station.stop()
    page.get_by_text("Correct the id").click()
    expect(page.get_by_text("station is offline").first).to_be_visible()
    station.start()
    page.get_by_label("Right id").fill("00471")
    page.get_by_label("Reason").first.fill("digits swapped")
    page.get_by_role("button", name="Record the correction").first.click()
    corrections = page.locator("#live_corrections")
    expect(corrections).to_contain_text(
        re.compile("Ada.*r 0417 became 00471: digits swapped", re.S)
    )
    expect(page).to_have_title("Sample 00471 · nirmill")
    page.get_by_text("Correct the product").click()
    page.get_by_label("Right product").select_option("rye")
    page.get_by_label("Reason").last.fill("wrong pick")
    page.get_by_role("button", name="Record the correction").last.click()
    page.get_by_role("link", name="Open the result as rye").click()
    expect(verdict(page)).to_have_text("Measured")
    expect(corrections).to_contain_text(re.compile("Ada.*First judged as wheat.*wrong pick", re.S))
    expect(page.locator("td.outcome", has_text="Replaced")).to_have_count(1)
    live(page, hub.url + STATION_PAGE)
    expect(page.locator(".verdict")).to_contain_text(re.compile("Measured.*00471.*rye", re.S))


def test_lost_replies_and_ids_are_told_as_they_are(page, hub, mosquitto, new_station):
    scan_table = {"trigger": "command", "id_expires_s": 1}
    station = new_station(mosquitto.url, remote_commands=True, scan=scan_table).start()
    with Cable(hub.port) as cable:
        scan, answer = panel(page, f"http://127.0.0.1:{cable.port}")
        page.keyboard.type("T1\n")
        expect(page.locator("#next-sample")).to_contain_text(re.compile("T1.*expired"))

        cable.lose_answer_to = b"/scan?"
        page.keyboard.type("T2")
        scan.click()
        expect(answer).to_have_text("Scanned T2: Pass.", timeout=14_000)
        cable.lose_answer_to, cable.cut_at = None, b"/label?"
        page.keyboard.type("T3\n")
        scan.click()
        expect(answer).to_contain_text(re.compile("may have been done.*was not sent"))
        cable.mend()
        expect(page.locator("#pulse")).to_have_text("Live")
        page.keyboard.type("T4")
        scan.click()
        expect(answer).to_have_text("Scanned T4: Fail.")
    assert [row["sample"] for row in station.messages()] == ["T2", "T4"]


def test_a_truck_goes_from_its_ticket_to_its_certificate(page, hub, mosquitto, new_station):
    station = intake(new_station(mosquitto.url, remote_commands=True), [13.5])
    scan, answer = panel(page, hub.url)
    for label, text in (
        ("Supplier", "Acme"),
        ("Ticket", "W-7"),
        ("Tonnes", "27,500"),
        ("Sample id", "T7"),
    ):
        page.get_by_label(label).locator("visible=true").fill(text)
    scan.click()
    expect(answer).to_contain_text("27,500 is not a weight")
    page.get_by_label("Tonnes").fill("27,5")
    for probes in (1, 2):
        scan.click()
        expect(verdict(page)).to_have_text(f"{probes} of 3 probes")
    scan.click()
    expect(page.locator(".grade")).to_have_text("GradeA Bin1")
    assert (
        page.locator(".grade").evaluate("each => parseFloat(getComputedStyle(each).fontSize)") > 100
    )

    page.keyboard.type("T8")
    scan.click()
    expect(verdict(page)).to_have_text("1 of 3 probes")
    page.get_by_role("button", name="Close the lot").click()
    expect(page.locator(".why")).to_contain_text("Only 1 of 3")

    page.get_by_role("link", name="History").click()
    page.get_by_role("link", name="Lots").click()
    expect(page.locator("tbody tr").last).to_contain_text(re.compile("Grade A, bin 1.*Acme", re.S))
    page.get_by_role("link", name="T7").click()
    page.get_by_role("button", name="Issue the certificate").click()
    sheet = page.locator(".sheet")
    expect(sheet).to_contain_text(
        re.compile(r"000001.*T7.*Acme.*W-7.*27\.5.*Grade A.*3 used", re.S)
    )
    station.ask("correct", seq=3, sample="T9", by="Ada", why="another truck")
    expect(sheet).to_contain_text("Superseded")


def test_what_is_typed_before_an_id_waits_for_it(page, hub, mosquitto, new_station):
    station = intake(new_station(mosquitto.url, remote_commands=True), [14])
    station.scan(sample="T7")
    scan, answer = panel(page, hub.url)
    page.get_by_label("Supplier").fill("Baker")
    scan.click()
    expect(answer).to_contain_text("enter its id")
    page.get_by_label("Tonnes").focus()
    page.keyboard.type("2400417\n")
    expect(answer).to_contain_text("2400417 is not a weight")
    page.get_by_label("Tonnes").fill("27.5")
    page.get_by_label("Sample id").fill("T8")
    page.get_by_role("button", name="Set id").click()
    expect(page.locator("#next-sample")).to_contain_text("T8 Baker · 27.5 t")
    assert [(lot["sample"], lot["tags"]) for lot in station.messages("lots")] == [("T7", {})]


def test_a_lots_page_tags_renames_and_retests_it(page, hub, mosquitto, new_station):
    station = intake(new_station(mosquitto.url, remote_commands=True), [12.958] * 3 + [14] * 3)
    probe(station, "T7", 3)
    panel(page, hub.url)
    page.locator(".verdict").get_by_role("link", name="T7").click()
    page.get_by_role("button", name="Issue the certificate").click()
    expect(page.locator(".findings")).to_contain_text(
        re.compile(r"12\.96 %.*grade A: at least 13 %", re.S)
    )
    old = page.url
    live(page, hub.url + STATION_PAGE).locator(".verdict").get_by_role("link", name="T7").click()

    page.get_by_text("Set supplier, ticket or tonnes").click()
    page.get_by_label("Tonnes").fill("27,5")
    page.get_by_role("button", name="Save the tags").click()
    expect(page.locator("#live_load")).to_contain_text("27.5")
    page.get_by_text("Correct the id").click()
    for label, text in (("Right id", "T17"), ("Your name", "Ada"), ("Reason", "misread")):
        page.get_by_label(label).locator("visible=true").fill(text)
    page.get_by_role("button", name="Record the correction").click()
    expect(page).to_have_title("Lot T17 · nirmill")
    page.get_by_text("Test it again").click()
    page.get_by_role("button", name="Begin the retest").click()
    expect(page.locator("output")).to_contain_text("a retest of lot T17")
    for _ in range(3):
        station.scan()
    expect(page.locator(".grade")).to_have_text("GradeA Bin1")
    page.get_by_role("button", name="Issue the certificate").click()
    expect(page.locator(".sheet")).to_contain_text(
        re.compile(r"T17.*27\.5.*misread.*retest replaced", re.S)
    )
    page.locator("#live_standing").get_by_role("link").click()
    expect(page).to_have_url(old)
    expect(page.locator("#live_standing")).to_contain_text("Superseded by certificate")
