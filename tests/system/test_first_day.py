"""From an empty folder to a graded truck, with no terminal and no file but the lab's sheet."""

import csv
import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.support.browser import JOB_MS, boxes, job_ends, live, look, press, verdict
from tests.support.mill import TOUCH
from tests.support.nirscan_emulator import UartNirscan


def tap_in(page, field, text):
    field.tap()
    for key in text:
        page.locator("#keyboard").get_by_role("button", name=key, exact=True).tap()
    page.get_by_role("button", name="Hide the keyboard").tap()


@pytest.fixture
def nirscan(tmp_path):
    instrument = UartNirscan(tmp_path / "dev")
    yield instrument
    instrument.unplug()


@pytest.mark.timeout(600)
def test_real_wheat_on_an_emulated_nirscan(new_mill, new_page, nirscan, shared, tmp_path):
    known, unknown = (pd.read_csv(shared / f"data/wheat/{it}.csv") for it in ("train", "test"))
    known = known.drop_duplicates("sample").head(50)
    channels = [name for name in known if name.isdigit()]
    screen, office = new_page(**TOUCH), new_page({"width": 1280, "height": 900})

    def put_on_window(row):
        spectrum = np.int64(channels), np.float64(row[channels])
        nirscan.reflectance = 10 ** -np.interp(np.linspace(900, 1700, 228), *spectrum)

    def scan(sample):
        screen.get_by_label("Sample id").fill(sample)
        screen.get_by_role("button", name="Scan now").tap()
        expect(screen.locator("#operator output")).to_contain_text(f"Scanned {sample},")

    screen.goto(new_mill.start().url)
    look(screen, "welcome")
    screen.get_by_label("The mill's name").fill("Mühle Nord")
    screen.get_by_label("An instrument on a serial port").tap()
    screen.get_by_label("Make").select_option("nirscan")
    screen.get_by_label("Port", exact=True).fill(nirscan.options["port"])
    screen.get_by_label("Product").tap()
    look(screen, "keyboard")
    tap_in(screen, screen.get_by_label("Product"), "wheat")
    press(screen, "Start the station")
    press(screen, "Take the white reference")
    screen.get_by_text("Done", exact=True).wait_for()
    look(screen, "references")
    press(screen, "Go to the station")
    put_on_window(known.iloc[0])
    scan("S0")
    for number in range(1, len(known)):
        put_on_window(known.iloc[number])
        # The button rests for a second after each tap, so the others go as it sends them.
        sent = {"data": {"sample": f"S{number}"}, "headers": {"Origin": new_mill.url}}
        assert screen.request.post(f"{screen.url}/scan", **sent).json()["ok"]
    expect(verdict(screen)).to_have_text("Collected")
    look(screen, "collecting")

    live(office, f"{new_mill.url}/calibrations")
    press(office, "wheat at intake-1")
    expect(office.locator("#scanned")).to_have_text(f"{len(known)} samples")
    press(office, "Explore")
    assert job_ends(office).startswith(f"Drew {len(known)} scans")
    press(office, "Back to the calibration")
    office.get_by_label("What the lab measures").fill("protein, moisture")
    office.get_by_label("Samples that teach most").fill("45")
    look(office, "first-0")
    press(office, "Choose samples")
    job_ends(office)
    chosen = office.locator("#picks td:first-child").all_inner_texts()
    assert len(set(chosen)) == 45
    with (sheet := tmp_path / "lab.csv").open("w", newline="") as file:
        values = (known.iloc[int(sample[1:])][["protein", "moisture"]] for sample in chosen)
        rows = ([sample, *own] for sample, own in zip(chosen, values, strict=True))
        csv.writer(file).writerows([["Sample", "Protein (%)", "Moisture (%)"], *rows])
    press(office, "Enter the values")
    office.get_by_label("CSV or Excel").set_input_files(sheet)
    look(office, "lab")
    press(office, "Upload the values")
    assert "45 of protein, 45 of moisture" in job_ends(office)
    press(office, "Back to the calibration")
    expect(office.locator("#so-far")).to_contain_text("More samples", timeout=JOB_MS)
    error = float(re.search(r"Protein: ([\d.]+) %", office.locator("#so-far").inner_text())[1])
    assert 0.1 < error < known.protein.std() / 2
    look(office, "first-1")
    press(office, "Review the model")
    look(office, "model")
    press(office, "Approve")
    assert "is active" in job_ends(office)

    press(office, "Set the product's limits and grades")
    office.locator("[name='limits.0.name']").fill("moisture")
    office.locator("[name='limits.0.max']").fill("19,5")
    for name, text in {
        "name": "A",
        "bin": "1",
        "limits.0.name": "protein",
        "limits.0.min": "13",
    }.items():
        office.locator(f"[name='grades.0.{name}']").fill(text)
    office.locator("[name='grades.1.name']").fill("B")
    office.locator("[name='grades.1.bin']").fill("2")
    look(office, "edit")
    press(office, "Try it on the last lots")
    office.get_by_label("Why").fill("the first contract")
    press(office, "Send to 1 station")
    expect(office.locator("#live_products")).to_contain_text(
        re.compile("Pushed on .* the first contract")
    )
    look(office, "products")

    passed = 0
    trucks = unknown[abs(unknown.protein - 13) > 1.5].drop_duplicates("sample").head(6)
    for number, (_, row) in enumerate(trucks.iterrows()):
        tap_in(screen, screen.get_by_label("Supplier"), "acme")
        put_on_window(row)
        scan(f"T{number}")
        expect(screen.locator(".verdict .sample")).to_have_text(f"T{number}")
        if verdict(screen).inner_text() == "Pass":
            passed += 1
            assert screen.locator(".verdict .grade bdi").inner_text() == "AB"[row.protein < 13]
            look(screen, "graded")
    assert passed >= 3
    screen.evaluate("scrollTo(0, 0)")
    for x, y, width, height, *_ in boxes(screen, ".verdict, #operator :is(input, button):visible"):
        assert (x + width <= 800, y + height <= 480, height >= 40) == (True, True, True)

    new_mill.stop().start()
    screen.goto(new_mill.url)
    assert screen.url.endswith("/stations/m%C3%BChle-nord/intake-1")
