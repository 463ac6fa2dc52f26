"""Lab values that make no sense teach nothing, and bend no figure."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import nirmill
from nirmill_drivers.formats import join
from tests.support.crops import CHECKS, OLD, crop
from tests.support.models import lab, quick_model, with_columns


@pytest.fixture(scope="module")
def wheat(shared):
    train, test = (pd.read_csv(shared / "data" / "wheat" / f"{it}.csv") for it in ("train", "test"))
    options = {"method": "pls", "preprocess": "snv,d1:11", "folds": 4}
    analysed = nirmill.read(test.dropna(subset=["protein", "moisture"]).assign(year=2026))
    return nirmill.train(train, ["protein", "moisture"], **options), analysed


def swapped(scans):
    return with_columns(scans, protein=lab(scans, "moisture"), moisture=lab(scans, "protein"))


def shifted(scans):
    return with_columns(scans, **{it: np.roll(lab(scans, it), 1) for it in ("protein", "moisture")})


def filled_down(scans):
    return with_columns(scans, protein=[12.5] * len(scans))


@pytest.mark.parametrize("n", [6, 9, 10, 25])
@pytest.mark.parametrize("spoil", [swapped, shifted, filled_down])
def test_real_values_in_the_wrong_place_are_refused(wheat, spoil, n):
    model, test = wheat
    for seed in range(5):
        sound = test.take(pd.Series(range(len(test))).sample(n, random_state=seed).to_numpy())
        assert nirmill.adjust(model, sound).table.n.tolist() == [n, n]
        with pytest.raises(nirmill.NirmillError, match="nothing was corrected"):
            nirmill.adjust(model, spoil(sound))
        assert {"check values", "check units"} & {
            *nirmill.validate(model, spoil(sound)).advice.values()
        }


def test_nonsense_cannot_trickle_in(model):
    protein = lab(CHECKS, "protein")
    rolled = with_columns(CHECKS, protein=np.roll(protein, 1))
    waiting = nirmill.adjust(model, rolled.take(range(4)))
    with pytest.raises(nirmill.NirmillError, match="do not follow the scans"):
        nirmill.adjust(waiting, rolled.take(range(4, 8)))


def test_samples_that_hardly_differ_do_not_flatten_the_readings(model):
    many = crop(2022, 400, 30)
    alike = many.take(np.argsort(np.abs(lab(many, "protein") - 12.5))[:10])
    before, after = (it.predict(many).protein for it in (model, nirmill.adjust(model, alike)))
    assert np.polyfit(before, after, 1)[0] > 0.9


@pytest.mark.parametrize("year", [2021, 2024])
@pytest.mark.parametrize("factor", [10, 0.1, 0])
def test_a_typo_is_named_and_counts_in_no_figure(model, factor, year):
    scans = crop(year, 15, 16)
    protein = lab(scans, "protein")
    protein[3] *= factor
    found = nirmill.validate(model, with_columns(scans, protein=protein))
    rest = nirmill.validate(model, scans.take(np.arange(15) != 3))
    figures = ["n", "rmsep", "bias", "sep", "slope", "advice"]
    pd.testing.assert_series_equal(found.table[figures].iloc[0], rest.table[figures].iloc[0])
    named = found.findings[0].advice[1] if factor else " ".join(found.notes)
    cause = "check scan and lab value of " if factor else "not measured: "
    assert cause + scans.samples[3] in named


@pytest.mark.parametrize("typo", [0, 1.2])
def test_a_typo_does_not_hide_which_model_is_worse(model, typo):
    scans = crop(2021, 10, 17)
    mistyped = with_columns(scans, protein=[typo, *lab(scans, "protein")[1:]])
    worse = nirmill.adjust(model, bias={"protein": 0.6}, why="a slip")
    worse.runtime.name = "the other"
    notes = nirmill.validate(model, mistyped, against=worse).notes
    assert any(it.startswith("protein: model is better on 9 samples") for it in notes)


def test_a_significant_slope_is_never_kept(model):
    scans = crop(2021, 14, 18)
    protein = lab(scans, "protein")
    steeper = with_columns(scans, protein=protein + 0.12 * (protein - protein.mean()))
    found = nirmill.validate(model, steeper).table.iloc[0]
    assert (found.slope_p < 0.01, found.bias_p > 0.05, found.advice) == (True, True, "adjust")


@pytest.mark.parametrize(("n", "advice"), [(10, "more samples"), (20, "recalibrate")])
def test_the_scatter_is_judged_on_twenty_samples(model, n, advice):
    scans = crop(2021, n, 19)
    noisy = with_columns(scans, protein=lab(scans, "protein") + 0.45 * (-1) ** np.arange(n))
    found = nirmill.validate(model, noisy).table.iloc[0]
    assert (found.sep_p < 0.05, found.advice) == (True, advice)


def test_a_sample_on_three_instruments_counts_once():
    model, scans = nirmill.Model(quick_model(OLD)), crop(2021, 24, 20)
    rng = np.random.default_rng(0)
    copies = [replace(scans, values=scans.values + rng.normal(0, 1e-4, (24, 71))) for _ in "abc"]
    found = nirmill.validate(model, with_columns(join(copies), instrument=np.repeat([*"abc"], 24)))
    assert found.table.n.tolist() == [24] * 4
