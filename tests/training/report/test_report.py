"""What the report of a calibration, and the terminal, tell a manager."""

import base64
import html
import re

import numpy as np
import pytest

import nirmill
from nirmill_agent.model.rating import USES
from tests.support.models import THIS_YEAR, lab, mixtures, quick_model, with_columns, write_table

QUICK = ("--target", "protein", "--unit", "%", "--preprocess", "snv", "--folds", 3)


def plots(report):
    images = re.findall(r'base64,([^"]+)', report)
    return [base64.b64decode(image).decode() for image in images]


@pytest.fixture
def train(command, tmp_path):
    def run(scans, *options):
        table = write_table(tmp_path / "t.csv", scans)
        done = command("train", table, *QUICK, *options, "-o", tmp_path / "m.onnx")
        return done.stderr, html.unescape((tmp_path / "m.html").read_text())

    return run


def test_both_say_how_close_it_is_on_either_harvest_and_what_to_do(train):
    scans = mixtures(60)
    years = np.arange(60) % 3
    shifted = with_columns(scans, year=2020 + years, protein=lab(scans, "protein") + years % 2)
    terminal, report = train(shifted, "--method", "pls")
    new, checked = re.findall(r"±([\d.]+) % of the lab (today, without|under) a check", terminal)
    assert (new[1], checked[1]) == ("today, without", "under")
    assert float(new[0]) > float(checked[0])
    opening = report.partition("Methods side by side")[0]
    for said in (f"±{checked[0]} %", f"±{new[0]} %", "(2020, 2021, 2022)", "No check covers today"):
        assert said in opening
        assert said in terminal
    [rating] = [f"fit for {use}: {it.meaning}" for use, it in USES.items() if it.meaning in opening]
    assert rating in terminal


def test_both_warn_of_few_samples_and_of_a_batch_effect(train):
    scans, batches = mixtures(21), np.arange(21) % 3
    scans.values[batches == 0] += 0.02 * np.sin(np.linspace(0, 9, scans.values.shape[1]))
    for text in train(with_columns(scans, batch=batches), "--method", "pls"):
        assert "Only 21 samples" in text
        assert "On a new batch, expect ±" in text


@pytest.mark.parametrize(
    ("method", "own"),
    [("auto", []), ("pls", ["component count"]), ("ipls", ["component count", "interval alone"])],
)
def test_only_the_method_in_the_file_is_plotted_and_every_plot_has_a_legend(train, method, own):
    drawn = plots(train(mixtures(30), "--method", method)[1])
    titles = ("component count", "interval alone")
    assert [title for title in titles if any(title in svg for svg in drawn)] == own
    assert all('id="legend_1"' in svg for svg in drawn)


def test_only_a_limit_or_a_tolerance_makes_a_model_fit_to_pay_by(train):
    def said(*options):
        texts = train(mixtures(60), "--method", "pls", "--harvest", THIS_YEAR, *options)
        [line] = {
            re.search(r"\d+% of loads like[^<\n]*|Whether loads[^<\n]*", it)[0] for it in texts
        }
        return line

    assert said().endswith("give --limit or --tolerance.")
    assert re.fullmatch(
        r"\d% of loads .* \(at least 10\).* fit to pay by\.", said("--limit", "protein>=10")
    )
    assert re.fullmatch(r"\d% of loads .* fit to pay by\.", said("--tolerance", 1))
    assert re.fullmatch(r"100% of loads .* too coarse to pay by\.", said("--tolerance", 0.01))


def test_three_corn_instruments_are_rated_for_those_instruments(shared):
    files = [shared / "data" / f"corn_{it}" / "train.csv" for it in ("m5", "mp5", "mp6")]
    model = nirmill.train(files, "protein", folds=4, harvest=THIS_YEAR)
    rating = model.card["targets"]["protein"]["validation"]["fit_for"]
    assert rating == model.table.fit_for[0] == "screening"
    assert any("On a new instrument, expect" in note for note in model.notes)


def test_a_blend_never_reads_beyond_0_or_100():
    def blends(scans):
        return with_columns(scans, durum=np.clip(50 + 35 * (lab(scans, "protein") - 12), 0, 100))

    model = nirmill.Model(quick_model(blends(mixtures(80)), ["durum"]))
    found = model.predict(mixtures(100, 1))[["durum", "durum_low", "durum_high"]]
    assert (found.min().min(), found.max().max(), found.durum.max()) == (0, 100, 100)
    assert (found.durum_low < found.durum_high).all()
