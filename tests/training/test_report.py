"""What the report of a calibration, and the terminal, tell a manager."""

import base64
import html
import re

import numpy as np
import pytest

from nirmill_training.tasks.regression.verdict import MEANINGS
from tests.support.models import lab, mixtures, with_columns, write_table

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
    checked, new = re.findall(r"±([\d.]+) % of the lab on (a \w+) harvest", terminal)
    assert (checked[1], new[1]) == ("a checked", "a new")
    assert float(new[0]) > float(checked[0])
    opening = report.partition("Methods side by side")[0]
    for said in (f"±{checked[0]} %", f"±{new[0]} %", "(2020, 2021, 2022)", "has not been checked"):
        assert said in opening
        assert said in terminal
    assert any(meaning in opening for meaning in MEANINGS.values())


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
