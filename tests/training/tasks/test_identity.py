"""Identity models: their maths against scikit-learn, and their promises on made-up classes."""

from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import savgol_filter
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import nirmill
from nirmill_drivers.formats import join
from nirmill_training.estimators.discriminants import find_subclasses, pls_da, ridge_lda
from nirmill_training.tasks.identity.classes import class_folds
from tests.support.cli import rows
from tests.support.models import AXIS_NM, grains, with_columns, write_table

SIZES = {"wheat": 40, "大麦": 25, "<b>rye$x$": 12}
QUICK = {"preprocess": "snv", "folds": 3}
CLASSES = np.arange(60) % 3
POINTS = np.random.default_rng(0).normal(size=(60, 6)) + np.eye(6)[CLASSES]


@cache
def model():
    return nirmill.train_identity(grains(SIZES), "label", folds=3)


def labels(scans):
    return np.array(scans.columns["label"])


def test_lda_equals_scikit_learn():
    ours = ridge_lda(POINTS, CLASSES, CLASSES)[0].scores(POINTS)
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(POINTS, CLASSES)
    np.testing.assert_allclose(ours + np.log(1 / 3), theirs.decision_function(POINTS), atol=1e-5)


def test_pls_da_equals_scikit_learn():
    for n, ours in zip(range(1, 7), pls_da(POINTS, CLASSES), strict=False):
        theirs = PLSRegression(n, scale=False, tol=1e-20, max_iter=10**5)
        expected = theirs.fit(POINTS, np.eye(3)[CLASSES]).predict(POINTS)
        np.testing.assert_allclose(ours.scores(POINTS), expected, atol=1e-6)


def test_subclasses_find_a_class_that_lies_on_both_sides_of_another():
    classes = (CLASSES == 1).astype(int)
    points = POINTS + np.outer([-12, 0, 15], np.eye(6)[0])[CLASSES] * 3
    plain, split = (
        ridge_lda(points, classes, subclasses)[0].scores(points).argmax(axis=1)
        for subclasses in (classes, find_subclasses(points, classes, 5))
    )
    assert np.mean(plain == classes) < 0.9 < np.mean(split == classes)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 3)), min_size=2), st.integers(2, 9))
def test_folds_keep_every_class_in_training_and_never_part_its_groups(pairs, n_folds):
    groups, classes = np.array(pairs).T
    for train, test in class_folds(groups, classes, n_folds, 0):
        assert set(classes[train]) == set(classes)
        assert not {pairs[row] for row in train} & {pairs[row] for row in test}


def test_the_command_from_table_to_verdict(command, tmp_path):
    table, path = write_table(tmp_path / "all.csv", grains(SIZES)), tmp_path / "grain.onnx"
    new = write_table(tmp_path / "new.csv", grains({"wheat": 5, "大麦": 5, "oats": 5}, seed=1))
    options = ("--label", "label", "--method", "plsda", "--folds", 3, "--test", new)
    summary = rows(command("train-identity", table, *options, "-o", path))
    assert {row["class"] for row in summary if row["figure"] == "hit_rate"} == set(SIZES)
    found = rows(command("predict", path, new))
    assert list(found[0])[:5] == ["sample", "status", "identity", "probability", "candidates"]
    assert [row["candidates"] for row in found] == ["wheat"] * 5 + ["大麦"] * 5 + [""] * 5
    assert {(row["status"], row["probability"]) for row in found[10:]} == {("outlier", "")}
    assert "unlike every class" in found[10]["reasons"]
    assert "name: grain" in command("inspect", path).stdout
    checked = command("validate", path, new)
    assert "keep" in checked.stderr
    assert {row["figure"]: row["rate"] for row in rows(checked)}["unknown_caught"] == "1.0"
    assert "give new samples" in command.refused("validate", path, table)
    assert "has no bias" in command.refused("adjust", path, new, "-o", tmp_path / "new.onnx")


def test_the_report_compares_with_pls_da_and_keeps_names_as_text():
    report = model().report
    for words in ("PLS-DA", "Confusion matrix", "Score plot", "大麦", "&lt;b&gt;rye$x$"):
        assert words in report
    assert "<b>rye" not in report


def test_the_graph_is_float64_and_gives_a_faulty_scan_no_class():
    proto = onnx.load_model_from_string(model().content)
    onnx.checker.check_model(proto, full_check=True)
    assert {each.data_type for each in proto.graph.initializer} == {
        onnx.TensorProto.DOUBLE,
        onnx.TensorProto.INT64,
    }
    good = grains({"wheat": 1}, seed=2).values[0]
    spiked = good + 0.01 * (np.arange(71) == 40)
    scans = np.array([good, spiked, good + 1, np.full(71, 0.3), good * np.nan, good * 1e300])
    found = model().runtime.predict(scans)
    assert [each.status for each in found] == ["ok", *["outlier"] * 2, *["invalid"] * 3]
    assert [each.identity.candidates for each in found] == [["wheat"], *[[]] * 5]
    assert found[3].identity.name is None


def test_probabilities_and_candidates_hold_where_classes_overlap():
    names = ("wheat", "rye", "spelt")
    train, new = (grains(dict.fromkeys(names, n), n, contrast=0.0003) for n in (70, 500))
    found = nirmill.train_identity(train, "label", **QUICK).predict(new)
    accuracy = np.mean(found.identity == labels(new))
    assert 0.6 < accuracy < 0.92
    assert found.probability.mean() == pytest.approx(accuracy, abs=0.06)
    candidates = found.candidates.fillna("").str.split(";")
    assert 0.92 < np.mean(list(map(list.count, candidates, labels(new)))) < 0.985


def recipes(model):
    return ",".join(each["preprocess"] for each in model.card["identity"]["settings"]["members"])


def test_only_spectra_that_are_derivatives_are_integrated():
    train, new = (
        replace(scans, values=savgol_filter(scans.values, 7, 2, deriv=2))
        for scans in (grains(SIZES), grains(SIZES, seed=1))
    )
    derived = nirmill.train_identity(train, "label", folds=3)
    assert "integral" in recipes(derived)
    assert list(derived.predict(new).identity) == list(labels(new))
    assert "integral" not in recipes(model())


def test_repeats_do_not_make_shuffled_labels_look_learnable():
    scans = grains({"wheat": 30}, repeats=4)
    shuffled = np.random.default_rng(0).permutation(["a", "b", "c"] * 10).repeat(4)
    with pytest.raises(nirmill.NirmillError, match="no skill for 'label'"):
        nirmill.train_identity(with_columns(scans, label=shuffled), "label", **QUICK)


def test_small_classes_are_named_and_spellings_joined():
    scans = grains({"wheat": 20, "rye": 4, "oats": 1})
    spelt = [" WHEAT", "", *scans.columns["label"][2:]]
    trained = nirmill.train_identity(with_columns(scans, label=spelt), "label", **QUICK)
    assert trained.card["identity"]["classes"] == ["rye", "wheat"]
    for words in ("1 scan with no 'label'", "validate: oats (1)", "hit rate: rye (4)"):
        assert any(words in line for line in trained.notes)
    found = trained.predict(grains({"rye": 10, "oats": 3}, seed=1))
    assert list(found.candidates[:10]).count("rye") >= 9
    assert set(found.status[10:]) == {"outlier"}


def test_one_lot_of_each_class_is_refused_with_both_ways_on():
    lots = grains({"wheat": 1, "rye": 1, "oats": 1}, repeats=8)
    with pytest.raises(nirmill.NirmillError, match=r"only one lot.* 3 lots.*group='scan'"):
        nirmill.train_identity(lots, "label")
    trained = nirmill.train_identity(lots, "label", group="scan", **QUICK)
    assert "nothing of other lots" in trained.report


@pytest.mark.parametrize(
    ("label", "words"),
    [("same", "names 1 classes"), ("joined", "semicolon"), ("blank", "blank"), ("lable", "label")],
)
def test_a_mistake_in_the_labels_is_named(label, words):
    scans = with_columns(grains({"wheat": 8}), same="a" * 8, joined=["a;b", "c"] * 4, blank=" " * 8)
    with pytest.raises(nirmill.NirmillError, match=words):
        nirmill.train_identity(scans, label)


def test_a_class_that_no_fold_can_hold_out_is_named():
    scans = grains({"wheat": 24, "rye": 24, "oats": 6})
    # The oats are in three lots, which hold the other classes too. This seed gives them one fold.
    scans = with_columns(scans, lot=[*range(12)] * 4 + [0, 1, 2] * 2)
    with pytest.raises(nirmill.NirmillError, match="all groups of oats fall into one fold"):
        nirmill.train_identity(scans, "label", group="lot", seed=12, **QUICK)
    trained = nirmill.train_identity(scans, "label", group="lot", seed=0, **QUICK)
    assert trained.card["identity"]["validation"]["hit_rates"]["oats"]["samples"] == 6


def test_a_stations_products_can_be_the_classes():
    scans = grains({"wheat": 10, "rye": 10})
    trained = nirmill.train_identity(with_columns(scans, product=labels(scans)), "product", **QUICK)
    new = grains({"wheat": 10, "rye": 10}, seed=1)
    right, swapped = (with_columns(new, product=each) for each in (labels(new), labels(new)[::-1]))
    assert nirmill.validate(trained, right).advice == {"identity": "keep"}
    assert nirmill.validate(trained, swapped).advice == {"identity": "recalibrate"}


def test_a_transfer_keeps_the_classes_and_still_knows_no_others():
    def on_new_unit(scans):
        return replace(scans, values=scans.values * 1.03 + 0.004 * np.sin(AXIS_NM / 30))

    shared, new = (grains(dict.fromkeys(SIZES, 10), seed) for seed in (3, 4))
    new = join([new, grains({"oats": 10})])
    assert set(model().predict(on_new_unit(new)).status) == {"outlier"}
    moved = nirmill.transfer(model(), to=on_new_unit(shared), from_=shared)
    found = moved.predict(on_new_unit(new))
    assert np.sum(found.candidates[:30] == labels(new)[:30]) >= 28
    assert set(found.status[30:]) == {"outlier"}
    with pytest.raises(nirmill.NirmillError, match="needs from_"):
        nirmill.transfer(model(), to=shared)
