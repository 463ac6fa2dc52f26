"""``train``, ``inspect`` and ``predict`` as a user meets them."""

import json
from dataclasses import replace

import numpy as np
import pytest

from nirmill_agent.model import Model
from nirmill_drivers.spectra import AxisUnit, Quantity
from nirmill_training import parallel
from tests.support.cli import rows
from tests.support.models import AXIS_NM, lab, mixtures, with_columns, write_table

QUICK = ("--method", "pls", "--preprocess", "snv", "--folds", "3")


@pytest.fixture
def train(command, tmp_path):
    def run(spectra, *options, refused=False):
        arguments = (write_table(tmp_path / "train.csv", spectra), *QUICK, *options)
        call = command.refused if refused else command
        return call("train", "-o", tmp_path / "m.onnx", *arguments)

    return run


def predicted(command, folder, spectra, *options):
    return rows(
        command("predict", folder / "m.onnx", write_table(folder / "new.csv", spectra), *options)
    )


def test_awkward_names_stay_text_everywhere(train, command, tmp_path):
    name, scans = "Ash (%)* <b>$x$", mixtures(30)
    scans = replace(scans, samples=["<script>", "00417", "=1+1", *scans.samples[3:]])
    values = scans.values.copy()
    values[0] = 0.2
    scans = replace(with_columns(scans, **{name: lab(scans, "protein") * 1e-6}), values=values)
    train(scans, "--target", name)
    report = (tmp_path / "m.html").read_text()
    assert "&lt;script&gt;" in report
    assert "<script" not in report
    assert "http" not in report
    found = predicted(command, tmp_path, scans)
    assert list(found[0])[:5] == ["sample", "status", name, f"{name}_low", f"{name}_high"]
    assert [row["sample"] for row in found[:3]] == ["<script>", "00417", "'=1+1"]
    assert (found[0]["status"], found[0][name]) == ("invalid", "")
    assert float(found[1][name]) == pytest.approx(lab(scans, name)[1], rel=0.05)
    card = json.loads(command("inspect", tmp_path / "m.onnx", "--json").stdout)
    assert card["targets"][name]["unit"] == "%"
    assert (
        f"rmsecv: {card['targets'][name]['rmsecv']:.5g}"
        in command("inspect", tmp_path / "m.onnx").stdout
    )


def test_pasting_values_agree_with_each_other_in_cp(train, command, tmp_path):
    scans = mixtures(40)
    protein, moisture = lab(scans, "protein"), lab(scans, "moisture")
    rvu = {"Peak": 20 * protein, "Trough": 9 * moisture, "Final": 10 * (protein + moisture)}
    train(with_columns(scans, **rvu), "--pasting", "--rvu")
    cards = Model.load(tmp_path / "m.onnx").card["targets"]
    assert {card["unit"] for card in cards.values()} == {"cP"}
    assert len({card["rmsecv"] for card in cards.values()}) == 6
    for row, expected in zip(predicted(command, tmp_path, scans), 240 * protein, strict=True):
        peak, trough, final, *derived = (float(row[name]) for name in cards)
        assert derived == pytest.approx([peak - trough, final - peak, final - trough])
        assert peak == pytest.approx(expected, rel=0.05)


def test_a_limit_is_judged_by_the_whole_interval(train, command, tmp_path):
    train(mixtures(40, lab_noise=0.3), "--target", "protein", "--limit", "protein:min=12")
    report = (tmp_path / "m.html").read_text()
    assert "are inconclusive" in report
    assert "smallest adulteration" in report
    found = predicted(command, tmp_path, mixtures(40, seed=2), "--limit", "protein>=12")
    assert {row["protein_limit"] for row in found} == {"pass", "fail", "inconclusive"}
    for row in found:
        is_clear = float(row["protein_low"]) >= 12 and row["status"] == "ok"
        assert (row["protein_limit"] == "pass") == is_clear


def test_rmsep_leaves_out_training_samples(train, tmp_path):
    scans, new = mixtures(30), mixtures(10, seed=4, prefix="T")
    tests = [
        write_table(tmp_path / f"{i}.csv", part) for i, part in enumerate((scans.take([0, 1]), new))
    ]
    done = train(scans, "--target", "protein", "--test", tests[0], "--test", tests[1])
    assert "leaves out 2 test scans" in done.stderr
    values = Model.load(tmp_path / "m.onnx").run(new.values, ["value"])[0][:, 0]
    assert float(rows(done)[0]["rmsep"]) == pytest.approx(
        np.sqrt(np.mean((values - lab(new, "protein")) ** 2))
    )


def test_other_axes_are_interpolated_but_never_extrapolated(train, command, tmp_path):
    train(mixtures(40), "--target", "protein", "--range", "1000-1600")
    fine = mixtures(5, seed=3, axis_nm=1e7 / np.arange(10200.0, 6100, -8))
    as_wavenumbers = replace(fine, axis=1e7 / fine.axis, unit=AxisUnit.WAVENUMBER)
    found = [float(row["protein"]) for row in predicted(command, tmp_path, as_wavenumbers)]
    assert found == pytest.approx(lab(fine, "protein"), abs=0.4)
    short = write_table(tmp_path / "short.csv", mixtures(2, axis_nm=AXIS_NM[10:]))
    assert "1000-1600 nm is needed" in command.refused("predict", tmp_path / "m.onnx", short)


def test_a_model_remembers_that_its_files_hold_reflectance(train, command, tmp_path):
    scans = mixtures(40)
    unlabelled = replace(scans, values=10**-scans.values)
    train(unlabelled, "--target", "protein", "--quantity", Quantity.REFLECTANCE)
    found = [float(row["protein"]) for row in predicted(command, tmp_path, unlabelled)]
    assert found == pytest.approx(lab(scans, "protein"), abs=0.3)


def test_another_instrument_gets_no_pass(train, command, tmp_path):
    scans = mixtures(30)
    train(with_columns(scans, instrument=["5510004"] * 30), "--target", "protein")
    (row,) = predicted(command, tmp_path, with_columns(scans.take([0]), instrument=["77"]))
    assert (row["status"], "transfer" in row["reasons"]) == ("outlier", True)


def test_simulated_data_is_marked_wherever_it_shows(train, command, tmp_path):
    scans = with_columns(mixtures(30), simulated=["true"] * 30)
    assert "simulated" in train(scans, "--target", "protein").stderr
    assert "Simulated data" in (tmp_path / "m.html").read_text()
    assert predicted(command, tmp_path, scans)[0]["simulated"] == "true"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "--target COLUMN or --pasting"),
        (["--target", "protien"], "did you mean 'protein'"),
        (["--target", "constant"], "nothing to learn"),
        (["--target", "word"], "not a number"),
        (["--target", "few"], "at least 8"),
        (["--target", "protein", "--method", "svm"], "choose from auto, pls"),
        (["--target", "protein", "--preprocess", "d2:8"], "must be odd"),
        (["--target", "protein", "--preprocess", "snw"], "no step 'snw'"),
        (["--target", "protein", "--range", "2000-2400"], "within 950-1650"),
        (["--target", "protein", "--group", "word"], "leaves 1 groups"),
        (["--target", "protein", "--method", "ipls", "--intervals", "99"], "fewer intervals"),
        (["--target", "protein", "--moisture-basis", "12"], "--lab-moisture"),
        (["--target", "protein", "-o", "scans.csv"], "must end in .onnx"),
        (["--target", "protein", "-o", "no/such/m.onnx"], "existing folder"),
    ],
)
def test_a_mistake_gets_its_remedy_and_writes_nothing(train, tmp_path, options, words):
    scans = with_columns(mixtures(20), constant=[1] * 20, word=["x"] * 20, few=[1, 2] + [""] * 18)
    assert words in train(scans, *options, refused=True)
    assert [path.name for path in tmp_path.iterdir()] == ["train.csv"]


def test_a_sensor_with_few_channels_trains_by_default(command, tmp_path):
    table = write_table(tmp_path / "few.csv", mixtures(20, axis_nm=np.linspace(1000, 1600, 9)))
    done = command("train", table, "--target", "protein", "--folds", "3", "-o", tmp_path / "m.onnx")
    assert (rows(done)[0]["method"], float(rows(done)[0]["r2"]) > 0.9) == ("auto", True)


def test_the_same_seed_gives_the_same_file_on_one_core_or_two(command, tmp_path, monkeypatch):
    table = write_table(tmp_path / "train.csv", mixtures(20))
    monkeypatch.setattr(parallel, "_SMALL_TABLE", 0)
    for cores in "12":
        monkeypatch.setenv("LOKY_MAX_CPU_COUNT", cores)
        command(
            "train", table, "--target", "protein", "--folds", 3, "-o", tmp_path / f"{cores}.onnx"
        )
    assert (tmp_path / "1.onnx").read_bytes() == (tmp_path / "2.onnx").read_bytes()


def test_milk_blends_are_held_out_whole(command, shared, tmp_path):
    table = shared / "data/milk_blends/all.csv"
    command("train", table, "--target", "coconut_pct", *QUICK[:4], "-o", tmp_path / "m.onnx")
    card = Model.load(tmp_path / "m.onnx").card["targets"]["coconut_pct"]
    assert card["samples"] == 11
    assert card["rmsecv"] > 1.1 * card["validation"]["rmsecv_ungrouped"]
    assert card["validation"]["focus"]["range"] == [85, 100]
    assert "have flattered the error by" in (tmp_path / "m.html").read_text()
