"""``select``, ``validate`` and ``adjust``."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from nirmill_agent.model import Model
from nirmill_drivers.formats import join
from nirmill_training.maintenance.review import Agreement, chart_alarms
from nirmill_training.validation.metrics import rms
from tests.support.cli import rows
from tests.support.models import AXIS_NM, lab, mixtures, quick_model, with_columns, write_table

TRAIN = with_columns(mixtures(60, lab_noise=0.15), instrument=["old"] * 60)
NEW = mixtures(30, seed=3, prefix="N", lab_noise=0.15)
PROTEIN = lab(NEW, "protein")


@pytest.fixture(scope="module")
def content():
    return quick_model(TRAIN, ["protein", "moisture"])


@pytest.fixture
def model(content, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)
    return tmp_path / "m.onnx"


@pytest.fixture
def table(tmp_path):
    return lambda spectra, name="data": write_table(tmp_path / f"{name}.csv", spectra)


def values(path, spectra):
    model = Model.load(path)
    return model.run(spectra.absorbance(model.wavelengths_nm), ["value"])[0]


def test_the_tests_equal_scipys():
    rng = np.random.default_rng(0)
    truth = rng.normal(12, 1, 20)
    nir = 0.9 * truth + rng.normal(1.3, 0.2, 20)
    check = Agreement.of(nir, truth, {"rmsecv": 1.0, "samples": 101}, 20)
    assert check.bias_p == pytest.approx(stats.ttest_rel(nir, truth).pvalue)
    assert check.slope_p == pytest.approx(stats.linregress(nir, truth - nir).pvalue)
    assert check.slope == pytest.approx(stats.linregress(nir, truth).slope)
    assert (round(check.bias_limit / check.sep, 3), round(check.sep_limit, 2)) == (0.468, 1.3)


@pytest.mark.parametrize(
    ("errors", "alarms"),
    [
        ([0, -3.1, 0], {1: "action"}),
        ([2.1, 0, 2.1], {2: "two of three"}),
        ([2.1, -2.1, 0, 0, 2.1], {}),
        ([0.1] * 8 + [-0.1] * 9, {16: "in a row"}),
    ],
)
def test_control_chart_rules(errors, alarms):
    found = chart_alarms(np.array(errors), sep=1)
    assert found.keys() == alarms.keys()
    assert all(words in found[position] for position, words in alarms.items())


@pytest.mark.parametrize(
    ("protein", "advice"),
    [
        (PROTEIN, "keep"),
        ([PROTEIN[0] * 10, *PROTEIN[1:]], "keep"),
        (PROTEIN - 0.6, "adjust"),
        (PROTEIN + np.random.default_rng(0).normal(0, 0.6, 30), "recalibrate"),
        ([*PROTEIN[:5], *[""] * 25], "more samples"),
    ],
)
def test_validate_advises(command, model, table, protein, advice):
    found = rows(command("validate", model, table(with_columns(NEW, protein=protein))))[0]
    assert found["advice"] == advice
    assert (float(found["bias"]) > 0.5) == (advice == "adjust")
    assert "Control chart" in model.with_suffix(".validation.html").read_text()


def test_validate_counts_samples_and_leaves_out_those_it_learnt_from(command, model, table):
    rescanned = replace(TRAIN.take([2, 3]), values=TRAIN.values[2:4] + 1e-3)
    renamed = replace(TRAIN.take([0, 1]), samples=["x", "y"], columns={"protein": ["1", "2"]})
    reusing_ids = mixtures(12, seed=8, repeats=2)
    reusing_ids = replace(reusing_ids, samples=[f"S0{20 + row // 2}" for row in range(24)])
    done = command("validate", model, table(join([rescanned, renamed, reusing_ids])))
    assert "Left out 4 samples that the model was trained on" in done.stderr
    assert rows(done)[0]["n"] == "12"
    assert "give new samples" in command.refused("validate", model, table(TRAIN))


def test_adjust_removes_a_bias_and_refuses_nonsense(command, model, table, tmp_path):
    adjusted, drifted = tmp_path / "n.onnx", with_columns(NEW, protein=PROTEIN + 0.6)
    unrelated = with_columns(NEW, protein=PROTEIN[::-1])
    assert "even corrected" in command.refused("adjust", model, table(unrelated), "-o", adjusted)
    assert not adjusted.exists()

    protein, moisture = rows(command("adjust", model, table(drifted), "-o", adjusted))
    before, after = values(model, NEW), values(adjusted, NEW)
    assert np.mean(after[:, 0] - PROTEIN - 0.6) == pytest.approx(0, abs=0.03)
    assert float(protein["intercept"]) == pytest.approx(np.mean(after - before, axis=0)[0])
    assert rms(after[:, 1] - before[:, 1]) < 0.5 * float(moisture["rmse_before"])
    (entry,) = Model.load(adjusted).card["provenance"]
    assert (entry["from_model"], entry["samples"]) == (Model.load(model).id, 30)

    later = mixtures(30, seed=4, prefix="L")
    later = table(with_columns(later, protein=lab(later, "protein") + 0.6))
    compared = command("validate", model, later, "--against", adjusted).stderr
    assert f"protein: {adjusted} is better" in compared
    assert "moisture: neither is clearly better" in compared


def test_a_slope_correction_keeps_pasting_values_in_agreement(command, table, tmp_path):
    def pasting(scans, slope=1.0):
        protein, moisture = lab(scans, "protein"), lab(scans, "moisture")
        return with_columns(
            scans, peak=250 * slope * protein, trough=100 * moisture, final=260 * moisture
        )

    (tmp_path / "p.onnx").write_bytes(quick_model(pasting(TRAIN), [], pasting=True))
    command(
        "adjust",
        tmp_path / "p.onnx",
        table(pasting(NEW, 1.2)),
        "--slope",
        "-o",
        tmp_path / "n.onnx",
    )
    peak, trough, final, *derived = values(tmp_path / "n.onnx", NEW).T
    assert rms(peak - 300 * PROTEIN) < 70
    np.testing.assert_allclose(derived, [peak - trough, final - peak, final - trough])


def test_select_picks_each_kind_of_novelty_once(command, model, table):
    scans = mixtures(40, seed=6, prefix="N")
    spectra = scans.values.copy()
    spectra[:5] += 0.03 * np.exp(-(((AXIS_NM - 1320) / 40) ** 2))
    spectra[5:10] += 0.03 * np.exp(-(((AXIS_NM - 1120) / 40) ** 2))
    spectra[10, 30] += 0.3
    spectra[11] = np.nan
    pool = table(join([replace(scans, values=spectra), TRAIN.take([0])]))
    picks = [row["sample"] for row in rows(command("select", model, pool, "-n", 2, "--random", 0))]
    assert sorted(int(sample[1:]) // 5 for sample in picks) == [0, 1]
    everything = rows(command("select", model, pool, "-n", 50, "--random", 10))
    assert len({row["sample"] for row in everything}) == len(everything) >= 38
    assert {row["purpose"] for row in everything} == {"calibration", "monitoring"}
    assert not {"N011", "S000"} & {row["sample"] for row in everything}


def test_a_slope_or_a_foreign_instrument_is_not_kept(command, model, table):
    nir = np.linspace(9, 15, 40)
    steeper = 1.1 * nir - 1.2 + 0.05 * (-1) ** np.arange(40)
    [(advice, why)] = Agreement.of(nir, steeper, {"rmsecv": 0.2, "samples": 99}, 40).findings()
    assert (advice, "with slope=True" in why) == ("adjust", True)
    elsewhere = table(with_columns(NEW, instrument=["new"] * 30))
    assert rows(command("validate", model, elsewhere))[0]["advice"] == "adjust"


def test_select_keeps_numbered_trucks_apart(command, model, table):
    trucks = replace(NEW, samples=[f"day{row // 3}_{row % 3}" for row in range(30)])
    assert len(rows(command("select", model, table(trucks)))) == 30
