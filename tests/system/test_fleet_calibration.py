"""Three stations at two sites come to share one calibration, in a browser."""

import re
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pandas as pd
from playwright.sync_api import expect

from nirmill_agent.hub.store.calibrations.jobs import Outcome
from nirmill_agent.hub.web.pages.calibrations.ring import rows_of
from tests.support.browser import PHONE, job_ends, live, look, press
from tests.support.calibration import HOME, mill, outcome, run, simulated_wheat, start
from tests.support.pages import Visitor
from tests.support.station import Station
from tests.support.tools import wait_until

OLD = simulated_wheat(1, 70, 2025).assign(instrument="A")
RING = simulated_wheat(3, 5, 2025).assign(sample=[f"RING{n}" for n in range(1, 6)])
NEW = simulated_wheat(2, 18, 2026, lab_offset=0.9)
SOUTH = "/calibrations/south-mill/intake-3~grain~grain"
STATIONS = {"A": "intake-1", "B": "intake-2", "C": "intake-3"}


def on(instrument, table):
    """Each instrument has its own gain and ripple."""
    channels = [name for name in table if name[0].isdigit()]
    number = "ABC".index(instrument)
    ripple = 0.004 * number * np.sin(np.array(channels, float) / (25 + 9 * number))
    moved = table[channels] * (1 + 0.02 * number) + ripple
    return pd.concat([table.drop(columns=channels).assign(instrument=instrument), moved], axis=1)


def scans_of(instrument):
    """The ring samples, four trucks of its own, and two that all stations scan at the end."""
    first = 4 * "ABC".index(instrument)
    return on(instrument, pd.concat([RING, NEW[first : first + 4], NEW[-2:]]))


def join_fleet(stack, at, folder, instrument, site):
    station = stack.enter_context(Station(folder / instrument, at.broker.url))
    (station.folder / "grain.onnx").write_bytes(at.model.content)
    scans_of(instrument).drop(columns="protein").to_csv(station.folder / "scans.csv", index=False)
    rollout = {"public_keys": [str(at.key.with_suffix(".pub"))]}
    products = {"grain": {"models": ["grain.onnx"]}}
    station.configure(site=site, station=STATIONS[instrument], products=products, rollout=rollout)
    assert {station.start().scan()["status"]} == {"outlier"}
    for _ in range(8):
        station.scan()
    return station


def protein(station, sample):
    """A station that was restarted plays its file from the beginning."""
    while (result := station.scan())["sample"] != sample:
        pass
    return result["values"]["protein"]


def states(page, *texts):
    expect(page.locator("#members li > :last-child")).to_contain_text(texts)


def add_instruments(page, at, third):
    live(page, f"{at.hub.url}{HOME}")
    press(page, "Ring test")
    page.get_by_label("ids begin with").fill("OTHER")
    press(page, "Compare")
    assert "fewer than two stations" in job_ends(page, "Failed")
    page.get_by_label("ids begin with").fill("ring")
    failed = page.url
    press(page, "Try again")
    expect(page).not_to_have_url(failed)
    assert re.match(r"Compared 3 instruments, and made model \w+ for B, C", job_ends(page))
    expect(page.locator(".ring [data-label=Advice]")).to_have_text(["Unconfirmed", "Add", "Add"])
    expect(page.locator(".ring .better")).to_have_count(0)
    look(page, "ring-job")
    press(page, "Review the model")
    third.stop()
    expect(page.get_by_text("Take care")).to_have_count(0)
    look(page, "ring-model")
    press(page, "Approve, and push to 3 stations")
    states(page, "In use", "In use", "Gets it when it is back online")
    look(page, "ring-pushed")
    third.start()
    states(page, "In use", "In use", "In use")


def check_harvest(page, at):
    """Eight values come from the north, and four from the south."""
    sheet = NEW[["sample", "protein"]]
    with Visitor(at.hub) as visitor:
        for home, rows in ((HOME, sheet[:12]), (SOUTH, sheet[8:12])):
            upload = {"lab": ("lab.csv", rows.to_csv(index=False).encode())}
            assert ("8 of 12" if home == HOME else "4 of 4") in run(
                visitor, f"{home}/lab/upload", upload
            )
        seen_in_the_south = visitor.read(SOUTH)
        outcome(visitor, job := start(visitor, f"{SOUTH}/start/explore"))
        plots = visitor.get(f"{job}/plots").raise_for_status().text
    assert [f'"{it}"' in plots for it in sheet["sample"][:12]] == [False] * 8 + [True] * 4
    assert "north-mill" not in plots
    assert [it in seen_in_the_south for it in sheet["sample"][:12]] == [False] * 8 + [True] * 4
    assert "12 samples: error" in seen_in_the_south
    page.goto(f"{at.hub.url}{HOME}/lab")
    expect(page.locator("#values li", has_text="on intake-2")).to_have_count(4)
    live(page, f"{at.hub.url}{HOME}")
    expect(page.get_by_text("12 samples so far")).to_be_visible()
    page.get_by_role("button", name="Adjust", exact=True).click()
    job_ends(page)
    press(page, "Review the model")
    page.get_by_label("even so").check()
    press(page, "Approve, and push to 3 stations")
    # The others have no earlier passes to compare the new readings with.
    states(page, "Needs agreement", "In use", "In use")
    look(page, "fleet-asks")
    press(page, "Agree, and push to 1 station")
    states(page, "In use", "In use", "In use")


def test_a_ring_test_adds_instruments_and_a_harvest_is_learnt_once(new_page, tmp_path, command):
    with ExitStack() as stack:
        at = stack.enter_context(mill(tmp_path, OLD, scans_of("A")[:9]))
        second = join_fleet(stack, at, tmp_path, "B", "north-mill")
        third = join_fleet(stack, at, tmp_path, "C", "south-mill")
        at.hub.wait_for(27)
        wait_until(lambda: '"serial":"C"' in str(at.hub.query("SELECT health FROM stations")))
        page = new_page()
        add_instruments(page, at, third)
        check_harvest(page, at)

        sample, truth = NEW[["sample", "protein"]].iloc[-2]
        for value in (protein(second, sample), protein(third, sample)):
            assert (value["status"], value.get("new_harvest", False)) == ("ok", False)
            assert value["low"] < truth < value["high"] < truth + 1.5
        assert "agrees" in command("trace", second.data, sample).stdout

        phone = new_page(PHONE)
        phone.goto(f"{at.hub.url}{SOUTH}/ring")
        expect(phone.locator("#stations li")).to_have_count(3)
        expect(phone.locator(".ring tbody tr")).to_have_count(3)
        assert phone.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        look(phone, "ring-phone")
        page.goto(f"{at.hub.url}{HOME}/ring")
        look(page, "ring-page")


def ring_job(test, **found):
    """``found`` has each instrument's bias and advice."""
    header = ["test", "instrument", "target", "bias", "advice"]
    rows = [[test, name, "ash", *figures] for name, figures in found.items()]
    return SimpleNamespace(kind="ring", outcome=Outcome(header=header, rows=rows))


def test_an_instrument_is_only_to_be_kept_if_another_agrees_with_it():
    def advice(**found):
        return [row["advice"] for row in rows_of([ring_job("May", **found)])]

    off = 0.6, "correct"
    assert advice(A=(-0.6, "keep"), B=off) == ["unconfirmed", "correct"]
    assert advice(A=(0, "keep"), B=off, C=(-0.6, "correct"))[0] == "unconfirmed"
    assert advice(A=(0, "keep"), B=(0, "keep"), C=off) == ["keep", "keep", "correct"]


def test_earlier_ring_tests_keep_their_figures_from_before_the_correction():
    biases = [("May", 0.1), ("June", 0.4), ("June", 0.0), ("July", 0.05)]
    [row] = rows_of([ring_job(test, B=(bias, "correct")) for test, bias in biases])
    assert (row["bias"], [it["bias"] for it in row["earlier"]]) == (0.05, [0.1, 0.4])


def test_stations_that_name_no_instrument_share_neither_lab_values_nor_corrections(tmp_path):
    old = OLD.drop(columns="instrument")
    with ExitStack() as stack:
        at = stack.enter_context(mill(tmp_path, old, NEW[:10]))
        other = stack.enter_context(Station(tmp_path / "other", at.broker.url, station="intake-2"))
        (other.folder / "protein.onnx").write_bytes(at.model.content)
        NEW[10:].drop(columns="protein").to_csv(other.folder / "scans.csv", index=False)
        other.configure(products={"grain": {"models": ["protein.onnx"]}}).start().scan()
        at.hub.wait_for(11)
        visitor = stack.enter_context(Visitor(at.hub))
        upload = {"lab": ("lab.csv", NEW[["sample", "protein"]][:11].to_csv(index=False).encode())}
        assert "10 of 11" in run(visitor, f"{HOME}/lab/upload", upload)
        made = re.search(r"Made model (\w+)", run(visitor, f"{HOME}/start/adjust"))[1]
        page = visitor.read(f"{HOME}/models/{made}")
        assert ("Keeps its own" in page, "and push to" in page) == (True, False)
