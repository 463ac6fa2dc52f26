"""A user's own scikit-learn estimator as the method, and the table of held-out answers."""

import pickle
import pydoc

import numpy as np
import onnx
import pytest
from chemotools import baseline, derivative, feature_selection, scatter
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor, VotingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVR

import nirmill
import nirmill_training
from nirmill_agent.model.operations import trained_with
from nirmill_training import PLS, SNV, SavitzkyGolay
from tests.support.crops import read
from tests.support.models import grains, lab, mixtures, with_columns
from tests.support.units import on

TRAIN, NEW = mixtures(60), mixtures(40, seed=1, prefix="N")
PROTEIN = lab(TRAIN, "protein")


def train(method, scans=TRAIN, **options):
    return nirmill.train(scans, "protein", method=method, folds=3, harvest=2027, **options)


def scores(*last):
    return make_pipeline(SNV(), PCA(3), StandardScaler(), *last)


PIPELINES = {
    "ours": make_pipeline(SNV(), SavitzkyGolay(7, 1), PLS(4)),
    "bare": Ridge(1e-4),
    "scikit-learn's PLS": make_pipeline(StandardScaler(), PLSRegression(5)),
    "chemotools": make_pipeline(
        feature_selection.RangeCut(5, 65),
        derivative.SavitzkyGolay(7, 2),
        scatter.StandardNormalVariate(),
        baseline.LinearCorrection(),
        PLSRegression(4, scale=False),
    ),
    "chemotools' MSC": make_pipeline(scatter.MultiplicativeScatterCorrection(), Ridge(1e-5)),
    "search": GridSearchCV(scores(SVR()), {"svr__C": [1, 1e4], "svr__gamma": [0.01]}),
    "search within": make_pipeline(SNV(), GridSearchCV(PLS(), {"n_components": [2, 4]})),
    "forest": scores(RandomForestRegressor(30, random_state=0)),
    "boosting": scores(GradientBoostingRegressor(random_state=0)),
    "neighbours": scores(KNeighborsRegressor(3)),
    "network": scores(
        MLPRegressor(hidden_layer_sizes=5, solver="lbfgs", random_state=0, max_iter=2000, tol=0.01)
    ),
    "vote": VotingRegressor([("a", scores(Ridge())), ("b", scores(KNeighborsRegressor()))]),
    "scaled target": TransformedTargetRegressor(Ridge(1e-4), transformer=StandardScaler()),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_the_file_reads_as_the_pipeline_does(name):
    model = nirmill.Model(train(PIPELINES[name]).content)
    expected = clone(PIPELINES[name]).fit(TRAIN.values, PROTEIN).predict(NEW.values).ravel()
    np.testing.assert_allclose(model.predict(NEW).protein, expected, rtol=1e-5)
    onnx.checker.check_model(model.content)
    flat = nirmill.Spectra(np.full((1, 71), 0.4), TRAIN.axis, ["flat"])
    assert model.predict(flat).status[0] == "invalid"


@pytest.mark.parametrize("name", ["forest", "neighbours"])
def test_it_gets_a_report_and_upkeep(name):
    model = train(PIPELINES[name], on("a", TRAIN))
    assert type(PIPELINES[name][-1]).__name__ in model.report
    assert not hasattr(PIPELINES[name][1], "components_")
    raised = with_columns(NEW, protein=lab(NEW, "protein") + 2, year=[2027] * 40)
    adjusted = nirmill.adjust(model, on("a", raised.take(range(20))), same_basis=True)
    shared = NEW.take(range(8))
    both = nirmill.transfer(adjusted, on("b", shared, high=1), from_=on("a", shared))
    errors, half, _ = read(both, on("b", raised.take(range(20, 40)), high=1))
    assert (abs(errors.mean()) < 0.5, np.mean(np.abs(errors) < half) > 0.8) == (True, True)


class Counted(Ridge):
    fits = 0

    def fit(self, X, y):
        Counted.fits += 1
        return super().fit(X, y)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([baseline.AirPls()], "step AirPls cannot be converted"),
        ([FunctionTransformer(np.log)], "step FunctionTransformer cannot"),
        ([FunctionTransformer(lambda it: it.clip(0))], "step FunctionTransformer cannot"),
    ],
)
def test_a_step_without_a_graph_is_named_before_the_validation(steps, message):
    Counted.fits = 0
    with pytest.raises(nirmill.NirmillError, match=message):
        train(make_pipeline(*steps, Counted(1e-4)))
    assert Counted.fits == 1


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (SVR(kernel="poly", C=1e3, coef0=1), "step SVR converts only with float32"),
        (make_pipeline(SNV(), baseline.LinearCorrection(), PLSRegression(4)), "magnifies rounding"),
        (LogisticRegression(), "regressor or a pipeline that ends in one"),
        (Ridge, "regressor or a pipeline that ends in one"),
        (make_pipeline(SNV()), "regressor or a pipeline that ends in one"),
        (make_pipeline(PCA(500), Ridge()), "PCA, Ridge failed on 60 scans"),
        (KNeighborsRegressor(55), "KNeighborsRegressor failed on 20 scans"),
    ],
)
def test_what_cannot_serve_is_refused(method, message):
    with pytest.raises(nirmill.NirmillError, match=message):
        train(method)


def test_one_that_cannot_be_converted_may_still_be_compared():
    model = train("pls", compare=[scores(KernelRidge(kernel="rbf")), Ridge(1e-4)], preprocess="raw")
    errors = model.card["targets"]["protein"]["validation"]["rmsecv_by_method"]
    assert errors["own 2"] < errors["own 1"]
    assert "KernelRidge (own 1)" in model.report
    assert "compare" not in trained_with(model.card)
    with pytest.raises(nirmill.NirmillError, match="only Python can be given"):
        train(trained_with(train(Ridge(1e-4)).card)["method"])


@pytest.mark.parametrize("cv", [5, GroupKFold(4)])
def test_a_search_never_parts_the_scans_of_a_sample(cv):
    # Had it seen each scan's twin, one neighbour would look perfect.
    scans = mixtures(40, repeats=3, lab_noise=1).take(np.random.default_rng(0).permutation(120))
    search = GridSearchCV(
        scores(KNeighborsRegressor()), {"kneighborsregressor__n_neighbors": [1, 12]}, cv=cv
    )
    assert "n_neighbors=12" in train(search, scans).card["targets"]["protein"]["settings"]["steps"]


def test_held_out_rows_come_from_folds_that_never_saw_their_sample():
    scans = mixtures(40, repeats=2)
    model = train(RidgeCV([1e-4]), scans)
    table = pickle.loads(pickle.dumps(model)).held_out
    assert (list(table["sample"]), table.groupby("sample").fold.nunique().max()) == (
        scans.samples,
        1,
    )
    for fold in (1, 2, 3):
        rows = (table.fold == fold).to_numpy()
        fitted = Ridge(1e-4).fit(scans.values[~rows], table.protein_lab[~rows])
        np.testing.assert_allclose(table.protein[rows], fitted.predict(scans.values[rows]))
    errors = table.protein - table.protein_lab
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(model.card["targets"]["protein"]["rmsecv"])
    assert table.protein_lab.between(table.protein_low, table.protein_high).mean() > 0.9
    assert list(table)[-5:] == list(model.card["guards"])
    assert nirmill.Model(model.content).held_out is None


def test_the_pasting_peak_is_not_overwritten_by_the_guard_of_that_name():
    scans = with_columns(TRAIN, peak=200 * PROTEIN)
    table = nirmill.train(scans, "peak", method="pls", preprocess="snv", folds=3).held_out
    np.testing.assert_allclose(table.peak, 200 * PROTEIN, rtol=0.05)
    assert list(table)[-5:] == ["gh", "nh", "residual", "peak_distance", "level"]


def test_models_with_a_verdict_have_the_table_too():
    scans = grains({"wheat": 30, "barley": 30})
    model = nirmill.train_identity(scans, "label", folds=3, preprocess="snv")
    table, accuracy = model.held_out, model.card["identity"]["validation"]["accuracy"]["rate"]
    assert (table.identity == table.label).mean() == pytest.approx(accuracy)
    assert all(table.identity == table.candidates.str.split(";").str[0])
    model = nirmill.train_authenticity(scans, genuine="label=wheat")
    table, figures = model.held_out, model.card["authenticity"]
    called = (table.verdict == "genuine").groupby(table.is_genuine).mean()
    assert called[True] == pytest.approx(figures["sensitivity"]["rate"])
    assert table.residual[~table.is_genuine].min() > table.residual[table.is_genuine].median()


def test_pls_has_scikit_learns_scores_loadings_and_weights():
    ours, theirs = (
        PLS(4).fit(TRAIN.values, PROTEIN),
        PLSRegression(4, scale=False).fit(TRAIN.values, PROTEIN),
    )
    for name in ("x_scores_", "x_weights_", "x_loadings_", "x_rotations_", "y_loadings_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, atol=1e-9)
    explained = np.var(theirs.x_scores_ * theirs.y_loadings_, axis=0)
    vip = np.sqrt(71 * np.average(theirs.x_weights_**2, axis=1, weights=explained))
    np.testing.assert_allclose(ours.vip_, vip, rtol=1e-6)
    both = PLS(4, channels=range(10, 60)).fit(TRAIN.values, np.column_stack([PROTEIN, PROTEIN**2]))
    assert (both.x_loadings_.shape, np.count_nonzero(both.vip_[1])) == ((2, 71, 4), 50)


def test_the_estimators_show_in_dir_and_help():
    assert {"PLS", "SNV", "GaussianProcessBlend"} <= set(dir(nirmill_training))
    assert "class SavitzkyGolay" in pydoc.render_doc(nirmill_training, renderer=pydoc.plaintext)


def test_the_studies_methods_are_not_on_the_first_screen_of_help(command):
    for name, words in (("train", ["ipls", "ann"]), ("train-authenticity", ["svdd", "kennard"])):
        first = " ".join(command(name, "--help").stdout.splitlines()[:40])
        assert [word for word in words if f"{word} " in first or f"|{word}" in first] == []
