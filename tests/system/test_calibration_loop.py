"""A manager takes a new harvest from "check due" to a pushed model and back, in a browser."""

import re

import numpy as np
import pandas as pd
from playwright.sync_api import expect

from tests.support.browser import job_ends, live, press
from tests.support.calibration import mill, simulated_wheat
from tests.support.harvests import read_harvests


def choose_samples(page, at):
    live(page, f"{at.hub.url}/")
    press(page, "Calibrations")
    expect(page.locator(".calibration")).to_contain_text("Check due")
    press(page, "grain at intake-1")
    press(page, "Choose samples")
    job_ends(page)
    picks = page.locator("#picks td:first-child").all_inner_texts()
    assert len(set(picks)) == 30
    press(page, "Enter the values")
    return picks


def adjust_and_push(page, at, meanwhile=lambda: None):
    """Return the new model's id."""
    expect(page.locator(".advice h3")).to_contain_text(re.compile("Adjust|Recalibrate"))
    expect(page.locator(".control circle")).to_have_count(30)
    press(page, "Back to the calibration")
    page.get_by_role("button", name="Adjust", exact=True).click()
    new = re.search(r"Made model (\w+)", job_ends(page))[1]
    press(page, "Review the model")
    expect(page.locator("#lineage")).to_contain_text(f"After {at.model.id}")
    errors, _, samples = page.locator(".contest dd").all_inner_texts()
    before, after = map(float, errors.split("→"))
    assert (after < before, samples) == (True, "10")
    expect(page.get_by_role("button", name="Push")).to_have_count(0)
    press(page, "Approve")
    press(page, "Push to intake-1")
    assert "on the station's last" in job_ends(page, "Needs agreement").lower()
    assert at.station.scan()["values"]["protein"]["model"] == at.model.id
    asking = page.url
    press(page, "Agree and switch")
    expect(page).not_to_have_url(asking)
    job_ends(page)
    press(page, "Back to the calibration")
    expect(page.locator("#active")).to_contain_text(new)
    expect(page.locator("#state")).to_contain_text("Checked against the lab")
    return new


def test_typed_values_adjust_a_simulated_harvest_and_a_rollback_undoes_it(page, tmp_path):
    old, new = simulated_wheat(1, 70, 2025), simulated_wheat(2, 36, 2026, lab_offset=0.9)
    with mill(tmp_path, old, new) as at:
        picks = choose_samples(page, at)
        upload = page.locator("input[name=lab]")
        (tmp_path / "big.csv").write_bytes(bytes(21 << 20))
        upload.set_input_files(tmp_path / "big.csv")
        assert "limit is 20 MiB" in upload.evaluate("field => field.validationMessage")
        slip = page.get_by_label(f"protein of {picks[0]}")
        slip.fill("1,250")
        assert not slip.evaluate("field => field.checkValidity()")
        for sample in picks:
            page.get_by_label(f"protein of {sample}").fill(
                f"{at.lab[sample]:.2f}".replace(".", ",")
            )
        press(page, "Keep these values")
        assert "30 of 30 samples match" in job_ends(page)
        adjusted = adjust_and_push(page, at)
        assert at.station.scan()["values"]["protein"]["model"] == adjusted

        press(page, f"Roll back to {at.model.id}")
        job_ends(page, "Needs agreement")
        asking = page.url
        press(page, "Agree and switch")
        expect(page).not_to_have_url(asking)
        job_ends(page)
        result = at.station.scan()
        assert (result["values"]["protein"]["model"], result["check_due"]) == (at.model.id, True)


def test_an_uploaded_sheet_corrects_a_real_harvest_that_was_held_out(page, tmp_path, shared):
    table = read_harvests(shared / "data", "wheat").drop(columns="moisture").dropna()
    old, new = table[table["year"] != 2011], table[table["year"] == 2011]
    with mill(tmp_path, old, new) as at:
        picks = choose_samples(page, at)
        sheet = pd.DataFrame({"Sample ID": picks, "Protein (%)": [at.lab[it] for it in picks]})
        sheet.loc[len(sheet)] = ["never scanned", 11.0]
        sheet.to_excel(tmp_path / "lab.xlsx", index=False)
        page.locator("input[name=lab]").set_input_files(tmp_path / "lab.xlsx")
        press(page, "Upload the values")
        assert "30 of 31 samples match" in job_ends(page)
        expect(page.locator("#unmatched")).to_contain_text("never scanned")
        adjust_and_push(page, at)
        again = [at.station.scan() for _ in range(len(new))]

    def error(results):
        others = [result for result in results if result["sample"] not in picks]
        errors = [it["values"]["protein"]["value"] - at.lab[it["sample"]] for it in others]
        return np.sqrt(np.mean(np.square(errors)))

    assert error(again) < 0.7 * error(at.results)
    assert not any(result.get("check_due") for result in again)
