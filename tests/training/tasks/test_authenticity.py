from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from ddsimca import ddsimca
from scipy.optimize import minimize
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.neighbors import NearestNeighbors

from nirmill_agent.model import Model
from nirmill_drivers.formats import join
from nirmill_training import DDSIMCA, KNNDD, SVDD, Gauss
from nirmill_training.estimators.spanning import kennard_stone
from nirmill_training.tasks.authenticity.methods import TITLES, OneClassMethod
from nirmill_training.validation.nested import Examples
from tests.support.cli import rows
from tests.support.models import AXIS_NM, mixtures, with_columns, write_table

RNG = np.random.default_rng(0)
TRAIN, NEW = (RNG.normal(size=(n, 8)) * np.arange(8, 0, -1) for n in (30, 10))


def brands(n_genuine, n_fakes=0, seed=0, adulterant=0.004):
    scans = mixtures(n_genuine + n_fakes, seed, prefix=f"S{seed}-")
    is_fake = np.arange(len(scans)) >= n_genuine
    band = adulterant * np.exp(-(((AXIS_NM - 1320) / 25) ** 2))
    scans = replace(scans, values=scans.values + is_fake[:, None] * band)
    return with_columns(scans, brand=np.where(is_fake, "B", "A"))


def examples(scans):
    rows = np.arange(len(scans))
    return Examples(scans.values, np.array(scans.columns["brand"]) == "A", rows, rows)


def test_gauss_is_the_mahalanobis_distance():
    inverse = np.linalg.inv(np.cov(TRAIN.T))
    expected = cdist(NEW, TRAIN.mean(axis=0)[None], "mahalanobis", VI=inverse) ** 2
    np.testing.assert_allclose(Gauss(ridge=1e-7).fit(TRAIN).transform(NEW), expected, rtol=1e-4)


def test_knndd_divides_by_the_neighbours_own_distance_to_another_sample():
    neighbours = NearestNeighbors(n_neighbors=1).fit(TRAIN)
    distances, nearest = neighbours.kneighbors(NEW)
    expected = distances / neighbours.kneighbors()[0][nearest[:, 0]]
    twice = KNNDD(None).fit(np.vstack([TRAIN, TRAIN]), groups=np.tile(np.arange(30), 2))
    np.testing.assert_allclose(twice.transform(NEW), expected)


def test_svdd_solves_the_papers_quadratic_programme():
    kernel = np.exp(-squareform(pdist(TRAIN, "sqeuclidean")) / 20**2)
    alphas = minimize(
        lambda a: a @ kernel @ a,
        np.full(30, 1 / 30),
        bounds=[(0, 1 / (0.2 * 30))] * 30,
        constraints={"type": "eq", "fun": lambda a: a.sum() - 1},
        tol=1e-12,
    ).x
    expected = -np.log(np.exp(-cdist(NEW, TRAIN, "sqeuclidean") / 20**2) @ alphas)
    np.testing.assert_allclose(
        SVDD(None, 20, 0.2).fit(TRAIN).transform(NEW)[:, 0], expected, rtol=1e-3
    )


def test_simca_equals_the_ddsimca_package():
    def frame(values):
        table = pd.DataFrame(values)
        table.insert(0, "class", "a")
        return table

    expected = ddsimca(frame(TRAIN), 3).predict(frame(NEW)).as_df()["f"]
    np.testing.assert_allclose(DDSIMCA(3).fit(TRAIN).transform(NEW)[:, 0], expected)


def test_kennard_stone_starts_with_the_farthest_pair():
    assert kennard_stone(np.array([[4.0], [0], [10], [9], [6.5]]), 4).tolist() == [1, 2, 0, 4]


@pytest.mark.parametrize("name", TITLES)
def test_the_false_reject_rate_holds_and_a_novel_adulterant_is_seen(name):
    method = OneClassMethod(AXIS_NM, name=name, false_reject_rate=0.2)
    new = brands(300, 50, 99, 0.05)
    scores = np.array(
        [method.learn(examples(brands(20, seed=seed))).predict(new.values) for seed in range(12)]
    )
    assert 0.12 < np.mean(scores[:, :300] > 1) < 0.28
    assert np.mean(scores[:, 300:] > 1) > 0.99


def test_known_fakes_sharpen_the_model():
    method, new = OneClassMethod(AXIS_NM, name="auto"), brands(200, 200, 99, 0.0012)
    scans = brands(40, 40, adulterant=0.0012)
    caught = []
    for n in (40, 80):
        fitted = method.learn(examples(scans.take(np.arange(n))))
        scores = fitted.predict(new.values)
        assert np.mean(scores[:200] > 1) < 0.15
        caught.append(np.mean(scores[200:] > 1))
    assert caught[1] > caught[0] + 0.1


def test_the_command_from_split_to_verdict(command, tmp_path):
    table, path = (
        write_table(tmp_path / "rice.csv", brands(30, 10, adulterant=0.03)),
        tmp_path / "brand-a.onnx",
    )
    options = ("--genuine", "brand=A", "--method", "svdd", "--kennard-stone", 22)
    summary = rows(command("train-authenticity", table, *options, "-o", path))
    assert [(row["set"], row["samples"]) for row in summary] == [
        ("held out", "22"),
        ("test", "8"),
        ("test", "10"),
    ]
    assert Model.load(path).card["authenticity"]["name"] == "brand-a"
    assert path.with_suffix(".html").read_text().count("<img") == 4

    new = brands(30, 10, seed=1, adulterant=0.03)
    odd = replace(new.take([0, 1]), values=np.array([np.full(71, 0.3), 10 ** -new.values[0]]))
    found = rows(command("predict", path, write_table(tmp_path / "new.csv", join([new, odd]))))
    assert list(found[0])[:4] == ["sample", "status", "verdict", "score"]
    assert sum(row["verdict"] == "genuine" for row in found[:30]) >= 26
    assert {row["verdict"] for row in found[30:40]} == {"suspect"}
    assert [(row["status"], row["verdict"]) for row in found[40:]] == [
        ("invalid", ""),
        ("outlier", "suspect"),
    ]
    checked = rows(command("validate", path, write_table(tmp_path / "new.csv", new)))
    assert (checked[1]["figure"], checked[1]["rate"]) == ("specificity", "1.0")


def test_the_default_with_fakes_exports(command, tmp_path):
    table = write_table(tmp_path / "rice.csv", brands(22, 12, adulterant=0.002))
    command("train-authenticity", table, "--genuine", "brand=A", "-o", tmp_path / "m.onnx")
    assert Model.load(tmp_path / "m.onnx").card["authenticity"]["settings"]["discriminant"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "at least 19 independent genuine samples, and there are 12"),
        (["--false-reject", "0.01"], "at least 99"),
        (["--genuine", "protein=7"], "no row has protein=7"),
        (["--genuine", "brand"], "COLUMN=VALUE"),
    ],
)
def test_mistakes_are_named(command, tmp_path, options, words):
    table = write_table(tmp_path / "few.csv", mixtures(12, repeats=3))
    assert words in command.refused(
        "train-authenticity", table, *options, "-o", tmp_path / "m.onnx"
    )


def test_numbered_repeats_count_once_unless_told_otherwise(command, tmp_path):
    bags = mixtures(6, repeats=8)
    bags = replace(bags, samples=[f"{name}_{row % 8}" for row, name in enumerate(bags.samples)])
    arguments = (
        "train-authenticity",
        write_table(tmp_path / "bags.csv", bags),
        "-o",
        tmp_path / "m.onnx",
    )
    assert "there are 6 (ids like" in command.refused(*arguments)
    assert rows(command(*arguments, "--group", "sample"))[0]["samples"] == "48"
    rescanned = write_table(tmp_path / "again.csv", replace(bags, values=bags.values + 1e-3))
    assert "give new samples" in command.refused("validate", tmp_path / "m.onnx", rescanned)
