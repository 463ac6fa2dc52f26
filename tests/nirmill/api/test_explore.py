"""``explore``: its numbers, its command, and its page in a browser."""

import html
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from scipy import stats
from sklearn.decomposition import PCA

import nirmill
from nirmill_drivers.formats import join
from tests.support.browser import PHONE, look
from tests.support.cli import rows
from tests.support.deployment import CHECKOUT
from tests.support.models import grain_protein, grains, lab, mixtures, with_columns, write_table

RELEASED = CHECKOUT / "tests/released"
HOSTILE = "</script><script>alert(1)</script><img src=x onerror=alert(2)><!--'\"&lt;{{ 1 }}"
MARKED = """all => all.filter(it =>
    it.getContext('2d').getImageData(0, 0, it.width, it.height).data.some(Boolean)
).map(it => it.closest('figure').id)"""


@pytest.fixture(scope="module")
def wheat_model():
    return nirmill.Model(grain_protein("wheat"))


def point_at(page, figure, scan):
    plot = page.locator(f"#{figure} canvas + canvas")
    place = """(it, scan) => {
        const { X, Y, xs, ys, along, at } = it.closest('figure').plot;
        return at ? { x: X(along[9]), y: Y(at(scan, 9)) } : { x: X(xs[scan]), y: Y(ys[scan]) };
    }"""
    plot.hover(position=plot.evaluate(place, scan))


def show(page, seen):
    page.set_content(seen.report)
    expect(page.locator("#colour option").first).to_be_attached()
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return page


@pytest.mark.parametrize("n", [20, 200])
def test_the_components_are_those_of_scikit_learn(n):
    scans = mixtures(n)
    seen = nirmill.explore(scans, preprocess="raw", components=4)
    pca = PCA(4, svd_solver="full").fit(scans.values)
    scores = pca.transform(scans.values)
    np.testing.assert_allclose(seen.scores[["PC1", "PC2", "PC3", "PC4"]], scores, atol=1e-9)
    np.testing.assert_allclose(seen.loadings, pca.components_.T, atol=1e-9)
    np.testing.assert_allclose(seen.explained_variance, pca.explained_variance_ratio_)
    np.testing.assert_allclose(seen.t2, np.sum(scores**2 / pca.explained_variance_, axis=1))
    left = scans.values - pca.inverse_transform(scores)
    np.testing.assert_allclose(seen.residuals, np.sum(left**2, axis=1))
    limit = (n - 1) ** 2 / n * stats.beta.ppf(0.99, 2, (n - 5) / 2)
    assert seen.limits["t2"] == pytest.approx(limit)
    assert list(seen.scores["sample"]) == scans.samples
    np.testing.assert_array_equal(seen.scores.protein, lab(scans, "protein"))


def test_one_ordinary_scan_in_a_hundred_is_beyond_each_limit():
    # The limits are for normal scores, and SNV bends these.
    seen = nirmill.explore(mixtures(4000), preprocess="raw")
    for name, limit in seen.limits.items():
        assert 0.005 < np.mean(seen.scores[name] > limit) < 0.02


def test_repeats_are_compared_with_their_own_sample():
    scans = mixtures(6, repeats=3).take(list(range(16)))
    scatter = nirmill.explore(scans, preprocess="raw").scores.repeat_rms
    assert np.mean(scatter[:3] ** 2) == pytest.approx(scans.values[:3].var(axis=0, ddof=1).mean())
    assert list(scatter.isna()) == [False] * 15 + [True]


def test_unusable_scans_are_named_and_left_out():
    scans = mixtures(10)
    scans.values[2], scans.values[5, 7] = 0.4, np.nan
    seen = nirmill.explore(scans)
    assert len(seen.scores) == 8
    assert "S002, S005" in seen.notes[-1]
    assert "S002, S005" in seen.report
    scans.values[0, :30] = 0.3
    assert "S000, S002" in nirmill.explore(scans, preprocess="range:950-1100,snv").notes[-1]


def test_the_labs_table_is_joined_by_id():
    scans = replace(mixtures(8), columns={})
    sheet = pd.DataFrame(
        {"sample": scans.samples, "ash": np.arange(1, 9) / 2, "farm": [*"abab"] * 2}
    )
    seen = nirmill.explore(scans, lab=sheet[:0:-1], colour="farm")
    np.testing.assert_array_equal(seen.scores.ash, [np.nan, *sheet.ash[1:]])
    assert list(seen.scores.farm) == ["", *sheet.farm[1:]]


def test_a_column_with_one_of_our_names_is_kept_and_ids_stay_text():
    seen = nirmill.explore(with_columns(mixtures(4), q=[1, 2, 3, 4], ticket=["007"] * 4))
    assert (list(seen.scores["q (given)"]), seen.scores.ticket[0]) == ([1, 2, 3, 4], "007")
    assert 'data-plot=\'{"kind": "histogram", "of": "q (given)"}' in seen.report


@pytest.mark.parametrize("year", ["1999", ""])
def test_a_distance_is_above_one_exactly_where_the_model_flags_it(wheat_model, year):
    parts = [grains({"wheat": 20}, 1, contrast=it) for it in np.geomspace(0.02, 0.03, 12)]
    scans = with_columns(join(parts), year=[year] * 240)
    found, predicted = nirmill.explore(scans, model=wheat_model).scores, wheat_model.predict(scans)
    assert list(found.status) == list(predicted.status)
    np.testing.assert_allclose(found.protein_nir, predicted.protein, atol=1e-3)
    is_beyond = found.residual_over_limit > 1
    assert 0 < is_beyond.mean() < 1
    assert list(is_beyond) == list(found.reasons.str.contains("(residual)", regex=False))


def test_the_command_writes_the_page(command, tmp_path):
    table, page = write_table(tmp_path / "scans.csv", mixtures(12)), tmp_path / "scans.html"
    done = command("explore", table, "-o", page, "--preprocess", "snv,d1:7", "--components", 2)
    assert [row["component"] for row in rows(done)] == ["PC1", "PC2"]
    assert "After snv,d1:7" in page.read_text()
    assert "must end in .html" in command.refused("explore", table, "-o", table)
    assert "did you mean 'protein'" in command.refused(
        "explore", table, "-o", page, "--colour", "protien"
    )


def test_pointing_names_a_scan_and_marks_it_in_every_plot(page, wheat_model):
    scans = grains({"wheat": 12, "barley": 3}, 1, repeats=2)
    show(page, nirmill.explore(scans, model=wheat_model))
    marks = page.locator("canvas + canvas")
    assert marks.evaluate_all(MARKED) == []
    for figure, scan in (("scores", 3), ("raw", 8), ("lab-1", 11), ("repeats", 6), ("placed", 29)):
        point_at(page, figure, scan)
        expect(page.locator("#pointed b")).to_have_text(scans.samples[scan])
    expect(page.locator("#pointed")).to_contain_text("(residual)")
    assert marks.evaluate_all(MARKED) == [
        *("placed", "guards", "deviations", "raw", "treated", "scores", "influence"),
        *("lab-1", "lab-2", "repeats"),
    ]
    page.get_by_label("Find").fill(scans.samples[4].upper())
    expect(page.locator("#pointed b")).to_have_text(scans.samples[4])
    look(page, "explore")


def test_any_column_colours_the_plots(new_page):
    scans = grains({"wheat": 6, "rye": 6})
    page = show(new_page(PHONE), nirmill.explore(scans, colour="Label"))
    expect(page.locator("#legend span")).to_have_text(["rye", "wheat"])

    def pictures():
        drawn = page.locator("figure:not(#loadings) canvas:first-child")
        return set(drawn.evaluate_all("all => all.map(it => it.toDataURL())"))

    before = pictures()
    page.locator("#colour").select_option(label="protein")
    protein = lab(scans, "protein")
    expect(page.locator("#legend")).to_have_text(f"{protein.min():.4g}{protein.max():.4g}")
    assert before.isdisjoint(coloured := pictures())
    page.locator("#own-up").select_option("PC3")
    assert len(pictures() - coloured) == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_users_text_stays_text_and_a_notebook_is_out_of_reach(page):
    scans = replace(mixtures(6), samples=[f"{HOSTILE}{it}" for it in "uvwxyz"], origin=HOSTILE)
    scans.values[5] = 0
    columns = {HOSTILE: [HOSTILE, "__proto__"] * 3, f"n{HOSTILE}x": range(6), "__proto__": "abcdef"}
    seen = nirmill.explore(with_columns(scans, **columns), colour=HOSTILE)
    page.set_content(seen._repr_html_())
    frame = page.frame_locator("iframe")
    expect(frame.locator("#legend span")).to_have_text(["__proto__", HOSTILE])
    frame.get_by_label("Find").fill(f"{HOSTILE}w")
    expect(frame.locator("#pointed b")).to_have_text(f"{HOSTILE}w")
    expect(frame.locator("figcaption").last).to_have_text(f"n{HOSTILE}x")
    assert (frame.locator("img").count(), frame.locator("script").count()) == (0, 2)
    assert frame.locator("body").evaluate("window.origin") == "null"
    assert "default-src 'none'; script-src 'sha256-" in seen.report


def test_other_reports_run_no_script_in_a_notebook(wheat_model):
    check = nirmill.validate(wheat_model, grains({"wheat": 12}, 2))
    assert '<iframe sandbox="" ' in check._repr_html_()
    assert html.escape(check.report) in check._repr_html_()


@pytest.mark.parametrize("chosen", [[0], [0, 1], [0, 0, 0], [0, 1, 2]])
def test_a_few_scans_get_a_page(page, wheat_model, chosen):
    seen = nirmill.explore(mixtures(3).take(chosen), model=wheat_model)
    has_components = len(set(chosen)) == 3
    assert (len(seen.scores), "PC1" in seen.scores) == (len(chosen), has_components)
    assert any("three scans" in it for it in seen.notes) != has_components
    point_at(show(page, seen), "placed", 0)
    expect(page.locator("#pointed b")).to_have_text("S000")


@pytest.mark.parametrize(
    "file", sorted(RELEASED.glob("*/*.onnx")), ids=lambda it: "-".join(it.parts[-2:])
)
def test_released_models_are_drawn(page, file):
    seen = nirmill.explore(file.with_name("scans.csv"), model=file)
    predicted = nirmill.load(file).predict(file.with_name("scans.csv"))
    assert list(seen.scores.status) == [it for it in predicted.status if it != "invalid"]
    point_at(show(page, seen), "placed", 1)
    expect(page.locator("#pointed b")).to_have_text(seen.scores["sample"][1])


def test_a_large_table_gives_a_small_page_that_keeps_a_spike(page):
    scans = mixtures(5000, axis_nm=np.linspace(950, 1650, 700))
    scans.values[1234, 301] += 5
    seen = nirmill.explore(scans)
    assert len(seen.report) < 6e6
    highest = "it => Math.max(...it.plot.along.map((_, i) => it.plot.at(1234, i)))"
    raw = show(page, seen).locator("#raw")
    assert raw.evaluate(highest) == pytest.approx(scans.values.max(), abs=0.05)
    assert raw.evaluate("it => it.lines.includes(1234) && it.lines.length < 1000")
