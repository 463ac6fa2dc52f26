"""A paddy intake with its hub: trucks are finished on the pages, by the API and in a terminal."""

import csv
import io
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

import nirmill
from nirmill_agent.hub.accounts.directory import COMMAND_LINE, Directory
from tests.agent.hub.api.test_hub_api import STATION, Client
from tests.support import calibration
from tests.support.browser import PHONE, live, look, press, sign_in, verdict
from tests.support.catalogues import LANGUAGES, catalogue_of
from tests.support.intake import PADDY, probe
from tests.support.pages import PASSWORD, Visitor
from tests.support.station import toy_model, write_recording
from tests.support.tools import wait_until

on_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


@pytest.fixture
def mill(store, new_hub, new_station, mosquitto, database_options):
    """Its trucks have 13%, 14.4% and 16% moisture in turn."""
    hub = new_hub(mosquitto.url, *database_options).start().serving()
    station = new_station(mosquitto.url, remote_commands=True)
    (station.folder / "moisture.onnx").write_bytes(toy_model("moisture"))
    write_recording(station.folder / "scans.csv", [13] * 3 + [14.4] * 3 + [16] * 3)
    station.configure(products={"paddy": PADDY}).start()

    def truck(sample, **tags):
        key = station.ask("label", sample=sample, tags=tags)["data"]["lot"]
        probe(station, sample, 3)
        wait_until(lambda: hub.query(f"SELECT 1 FROM lots WHERE lot = '{key}'"), "the lot")
        return f"{STATION}/lots/{key}"

    return SimpleNamespace(hub=hub, station=station, truck=truck)


def table(visitor, path):
    return list(csv.DictReader(io.StringIO(visitor.get(path).content.decode("utf-8-sig"))))


def test_an_operator_finishes_each_truck_and_the_sums_follow(mill, store, page):
    Directory(store, COMMAND_LINE).add_person("Ada", "manager", (), PASSWORD)
    Directory(store, COMMAND_LINE).add_person("Oli", "operator", (), PASSWORD)
    mill.truck("T1", supplier="Acme", tonnes="20")
    live(sign_in(page, mill.hub.url, "Oli"), mill.hub.url + STATION)
    expect(page.locator(".why")).to_contain_text("Head rice has not been entered")
    page.locator("#last-lot").get_by_label("Head rice").fill("56,5")
    press(page, "Save")
    expect(verdict(page)).to_have_text("Pass")
    expect(page.locator(".tile", has_text="Head rice (entered)")).to_contain_text("56.5")

    doubtful = mill.truck("T2", supplier="Acme", tonnes="30", head_rice="45")
    wet = mill.truck("T3", supplier="Acme", tonnes="25", head_rice="60")
    press(page, "Waiting")
    expect(page.locator(".waiting li")).to_have_count(1)
    press(page, "Settle")
    page.get_by_label("Moisture").fill("14,47")
    page.get_by_label("Decision").select_option("pass")
    page.locator("#settle-form").get_by_label("Reason").fill("<b>the oven</b>")
    page.get_by_role("button", name="Settle", exact=True).click()
    expect(verdict(page)).to_have_text("Accepted")
    said = "Settled by Oli: <b>the oven</b>; the lab's moisture is 14.47; as measured: inconclusive"
    expect(page.locator(".why")).to_contain_text(said)
    expect(live(page, mill.hub.url + wet).locator("#settle-form")).to_have_count(0)

    with Visitor(mill.hub) as ada, Visitor(mill.hub) as oli:
        ada.sign_in("Ada"), oli.sign_in("Oli")
        forced = {"sample": "T3", "ruling": "pass", "why": "a friend", "overrule": True}
        assert "Only a manager" in oli.post(f"{STATION}/settle", json=forced).json()["message"]
        sheet = ada.submit(f"{doubtful}/certificate")
        assert (said in sheet, "Every limit is met" in sheet) == (True, False)
        assert re.search(r"Dry tonnes From tonnes and the lab's moisture. 29.84 t 14% mois", sheet)

        [acme] = table(ada, "/summaries.csv")
        dry = 20 * 87 / 86, 30 * 85.53 / 86
        assert (acme["tonnes"], acme["passed tonnes t"]) == ("75.0", "50.0")
        assert float(acme["passed dry_tonnes t 14% moisture"]) == pytest.approx(sum(dry), abs=1e-3)
        assert float(acme["passed premium times tonnes EUR"]) == 6 * 20 - 10 * 30
        paid = float(acme["passed premium times dry_tonnes EUR"])
        assert paid == pytest.approx(6 * dry[0] - 10 * dry[1], abs=1e-3)

        assert "Bin 1 counts as empty" in oli.submit("/bins/north-mill/1/emptied")
        mill.truck("T4", tonnes="10", head_rice="70")
        waiting = mill.truck("T5", tonnes="30", head_rice="60")
        bins = [(it["bin"], it["tonnes"]) for it in table(ada, "/summaries.csv?by=bin")]
        assert bins == [("north-mill, bin 1", "10.0"), ("north-mill, bin 2", "30.0")]
        # A load that is accepted after the emptying goes in after it, whenever it was scanned.
        oli.submit("/bins/north-mill/1/emptied")
        mill.station.ask("settle", sample="T5", decision="pass", by="Ada", why="dry enough")
        wait_until(lambda: "Accepted" in ada.read(waiting))
        mill.truck("T6"), mill.truck("T7", tonnes="10", head_rice="72")
        first = table(ada, "/summaries.csv?by=bin")[0]
        assert (first["tonnes"], float(first["head_rice % entered"])) == ("40.0", 63)
        assert [it["sample"] for it in table(ada, "/lots.csv?site=north-mill&bin=00001")] == [
            "T5",
            "T7",
        ]


@on_sqlite
def test_the_api_and_the_terminal_give_both_decisions(mill, store, command):
    operator, manager = Client(mill.hub, store, "operator"), Client(mill.hub, store, "manager")
    mill.truck("T1"), mill.truck("T2", head_rice="56"), mill.truck("T3", head_rice="56")

    def done(client, name, **body):
        path = client.call(f"{STATION}/{name}", post=body)["lot"]
        return wait_until(lambda: "pending" not in (lot := client.call(path, None)) and lot)

    assert done(operator, "tag", sample="T1", tags={"head_rice": "51"})["grade"] == "B"
    lot = done(operator, "settle", sample="T2", decision="fail", lab={"moisture": 14.6}, why="wet")
    assert (lot["decision"], lot["bin"], lot["settled"]["by"]) == ("fail", None, "operator")
    regrade = {"sample": "T3", "grade": "B", "why": "we dry it"}
    assert operator.call(f"{STATION}/settle", 403, post=regrade)["code"] == "needs_manager"
    operator.call(f"{STATION}/settle", 400, post=regrade | {"overrule": True})
    assert done(manager, "settle", **regrade)["settled"]["was"] == "fail"

    words = "--sample", "T2", "--accept", "--lab", "moisture=14.47", "--why", "again", "--by", "Li"
    assert "is settled: pass, grade A, bin 1" in command("settle", mill.station.file, *words).stdout
    traced = command("trace", mill.station.data, "T2").stdout
    assert "settled by Li: again; the lab's moisture is 14.47; as measured: inconclusive" in traced
    assert re.findall(r"from its scans\W+(\w+)", traced) == ["agrees"] * 3
    row = mill.station.export("--lots")[1]
    assert (row["settled_was"], row["settled_lab_moisture"]) == ("inconclusive", "14.47")
    assert (row["head_rice_entered"], "head_rice_nir" in row) == ("56.0", False)


def test_a_lab_sheet_settles_in_one_click_and_teaches_but_checks_nothing(page, tmp_path):
    old, new = (calibration.simulated_wheat(n, 70 // n, 2024 + n) for n in (1, 2))
    with calibration.mill(tmp_path, old, new) as at, Visitor(at.hub) as visitor:
        rules = {"models": ["protein.onnx"], "limits": {"protein": {"min": 12.3}}}
        at.station.stop()
        at.station.configure(products={"grain": rules}, remote_commands=True).start()
        results = [at.station.scan(sample=f"L{row}") for row in range(len(new))]
        at.hub.wait_for(2 * len(new))
        lab = {f"L{row}": round(number, 2) for row, number in enumerate(new["protein"])}
        doubtful = [it["sample"] for it in results if it["decision"] == "inconclusive"]
        clear = [it["sample"] for it in results if it["decision"] in ("pass", "fail")]
        live(page, f"{at.hub.url}/waiting")

        def upload(samples):
            text = "sample,protein\n" + "".join(f"{it},{lab[it]}\n" for it in samples)
            calibration.run(visitor, f"{calibration.HOME}/lab/upload", {"lab": ("lab.csv", text)})

        def adjusted():
            said = calibration.run(visitor, f"{calibration.HOME}/start/adjust", use_all="on")
            made = re.search(r"Made model (\w+)", said)[1]
            file = tmp_path / f"{made}.onnx"
            file.write_bytes(visitor.get(f"{calibration.HOME}/models/{made}/file").content)
            card = nirmill.load(file).card
            return len(card["lab_checks"]["scans"]), "2026" in card["targets"]["protein"][
                "harvests"
            ]

        upload([doubtful[0], *clear[:7]])
        row = page.locator(
            ".waiting li", has=page.get_by_role("link", name=doubtful[0], exact=True)
        )
        is_good = lab[doubtful[0]] >= 12.3
        expect(row).to_contain_text(f"The lab: Protein {lab[doubtful[0]]:g}")
        look(page, "waiting")
        row.get_by_role("button", name="Accept" if is_good else "Reject").click()
        expect(row).to_have_count(0)
        for sample in doubtful[1:4]:
            ruling = {"decision": "fail", "lab": {"protein": lab[sample]}, "by": "a", "why": "b"}
            at.station.ask("settle", sample=sample, **ruling)
        wait_until(lambda: visitor.read(f"{calibration.HOME}/lab").count("from a settlement") == 4)
        assert adjusted() == (11, False)
        assert visitor.get(calibration.HOME).text.count("<circle") == 7
        upload(clear[7:10])
        assert adjusted() == (14, True)


@on_sqlite
def test_each_language_fits_a_phone_and_a_site_chooses_that_of_its_certificates(mill, new_page):
    mill.truck("T1", tonnes="27.5", head_rice="56.5")
    doubtful = mill.truck("T2", supplier="Acme", tonnes="30", head_rice="45")
    paths = ("/", STATION, doubtful, "/waiting", "/lots", "/summaries", "/summaries?by=bin")
    for language in LANGUAGES:
        page, catalogue = new_page(PHONE, locale=language), catalogue_of(language)
        for number, path in enumerate(paths):
            page.goto(mill.hub.url + path)
            expect(page.locator("body")).to_have_class(re.compile("is-live"))
            look(page, f"{language}-{number}")
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path
            english = {"Inconclusive", "Moisture", "Supplier", "Limit", "lots", "the", "and", "of"}
            shown = page.locator("main").inner_text()
            assert not english & set(shown.split()), shown
        page.goto(mill.hub.url + STATION)
        expect(verdict(page)).to_have_text(catalogue["Inconclusive"].string)
        assert verdict(page).evaluate("word => word.scrollWidth <= word.clientWidth"), language

    expect(page.locator(".tile .number").first).to_contain_text("14,40")
    page.locator("#last-lot input").first.fill("5")
    page.locator("#last-lot button").click()
    expect(page.locator("#operator output")).to_contain_text("20")
    assert "cannot be" not in page.locator("#operator output").inner_text()
    page.locator("#languages summary").click()
    press(page, "English")
    expect(verdict(page)).to_have_text("Inconclusive")

    with Visitor(mill.hub, headers={"Accept-Language": "es"}) as visitor:
        assert table(visitor, "/summaries.csv")[0]["supplier"] == "(no supplier)"
        visitor.submit("/sites/north-mill", shifts="06:00", language="th")
        mill.station.ask("correct", lot="T2", sample="T12", by="Ada", why="slip")
        mill.station.ask("settle", sample="T12", decision="pass", by="Ada", why="oven")
        wait_until(lambda: "oven" in visitor.read(doubtful))
        visitor.post(f"{doubtful}/certificate")
    page.goto(f"{mill.hub.url}/certificates/north-mill/1")
    look(page, "certificate")
    sheet = page.locator(".issued[lang=th]").inner_text()
    assert catalogue_of("th")["Certificate of analysis"].string in sheet
    own = {"north", "mill", "intake", "paddy", "replay", "slip", "oven", "local", "user"}
    assert set(re.findall(r"\b[a-z]{3,}\b", sheet)) <= own
