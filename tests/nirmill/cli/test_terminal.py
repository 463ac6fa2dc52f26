"""What the commands show to a person at a terminal."""

import os
import pty
import re
import subprocess
import sys

import nirmill
from nirmill.cli.main import TERMINAL
from nirmill.cli.output import print_table
from tests.support.cli import NIRMILL
from tests.support.models import mixtures, write_table


def test_predict_shows_unit_basis_and_limit_once_and_rounds_by_the_interval(tmp_path):
    options = {"unit": "%", "moisture_basis": 12, "lab_moisture": "moisture", "folds": 4}
    model = nirmill.train(mixtures(30), "protein", method="pls", preprocess="snv", **options)
    files = model.save(tmp_path / "m.onnx"), write_table(tmp_path / "new.csv", mixtures(2, 1))
    screen, line = pty.openpty()
    with os.fdopen(screen, "rb", 0) as shown, os.fdopen(line, "wb") as terminal:
        command = [*NIRMILL, "predict", *files, "--limit", "protein:min=8"]
        subprocess.run(command, stdout=terminal, check=True)
        text = b""
        while text.count(b"\n") < 4:
            text += shown.read(4096)
    terms, header, first, _ = text.decode().splitlines()
    assert terms == "protein: in %, at 12% moisture, min 8"
    cells = dict(zip(header.split(), first.split(), strict=False))
    assert (cells["protein_limit"], cells["decision"]) == ("pass", "pass")
    assert re.fullmatch(r"\d+\.\d\d", cells["protein"])
    assert abs(float(cells["protein"]) - model.predict(files[1]).protein[0]) <= 0.005


def test_terms_that_differ_between_rows_stay_in_their_column(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    header = ["peak", "peak_low", "peak_high", "peak_unit", "peak_min"]
    rows = [[2501.26, 2301.2, 2701.3, "cP", 2000.0], [900.6, 700.0, 1101.0, "cP", None]]
    print_table(header, [*rows, [None] * 5])
    assert [line.split() for line in capsys.readouterr().out.splitlines()] == [
        ["peak:", "in", "cP"],
        ["peak", "peak_low", "peak_high", "peak_min"],
        ["2501", "2301", "2701", "2000"],
        ["901", "700", "1101"],
        [],
    ]


def test_progress_is_drawn_only_on_a_terminal_and_leaves_no_trace(capsys, monkeypatch):
    TERMINAL.watch(1, 2)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    TERMINAL.watch(1, 2)
    TERMINAL.watch(2, 2)
    half, done, _ = capsys.readouterr().err.split("\r")
    assert (half.count("#"), done) == (15, " " * len(half))
