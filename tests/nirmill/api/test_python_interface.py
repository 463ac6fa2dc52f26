"""``import nirmill``, as a script or a notebook uses it."""

import html
import inspect
import io
import pickle
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from joblib._parallel_backends import ThreadingBackend

import nirmill
from nirmill_training import parallel
from tests.support.deployment import CHECKOUT
from tests.support.models import lab, mixtures, with_columns, write_table

QUICK = {"method": "pls", "preprocess": "snv", "folds": 4}
PAGE = CHECKOUT / "docs" / "python.md"


@pytest.fixture(scope="module")
def model():
    return nirmill.train(mixtures(40), targets=["protein"], unit="%", **QUICK)


@pytest.fixture
def files(model, tmp_path):
    return model.save(tmp_path / "m.onnx"), write_table(tmp_path / "new.csv", mixtures(30, 1))


def test_the_manual_runs_as_written(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = re.findall(r"```(sh|python)\n(.*?)```", PAGE.read_text(), re.DOTALL)
    for line in cells[0][1].splitlines():
        command(*line.split()[1:])
    names = {"__name__": "notebook"}
    for _, code in cells[1:]:
        # Dask is no dependency; the test of a caller's backend covers that cell's use of joblib.
        exec(compile(code, "python.md", "exec") if "dask" not in code else "", names)
    assert names["check"].advice == {"durum": "adjust"}
    assert names["adjusted"].table.intercept[0] == pytest.approx(-3, abs=1.5)
    assert "did you mean 'durum'?" in names["message"]
    assert {"durum.onnx", "durum.html", "durum-adjusted.onnx"} <= {
        it.name for it in Path().iterdir()
    }


def test_predict_gives_the_table_that_the_command_prints(model, files, command):
    printed = command("predict", *files, "--limit", "protein:min=12").stdout
    table = nirmill.load(files[0]).predict(files[1], limits={"protein": {"min": 12}})
    expected = pd.read_csv(io.StringIO(printed), dtype=str, keep_default_na=False)
    pd.testing.assert_frame_equal(table.astype(str), expected, check_dtype=False)
    assert list(table.columns[:8]) == [
        *("sample", "status", "protein", "protein_low", "protein_high", "protein_limit"),
        *("reasons", "decision"),
    ]
    assert {"pass", "fail"} <= set(table.decision)
    assert (set(table.protein_unit), set(table.protein_min)) == ({"%"}, {12})


def test_python_and_the_command_train_the_same_file(model, command, tmp_path):
    table = write_table(tmp_path / "old.csv", mixtures(40))
    flags = [text for name, value in QUICK.items() for text in (f"--{name}", value)]
    command("train", table, "--target", "protein", "--unit", "%", *flags, "-o", tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_bytes() == model.content


def test_paths_spectra_and_pandas_tables_are_read_alike(tmp_path):
    scans = replace(mixtures(6), samples=["007", "=1+1", "Müller", "a,b", "稻", "8"])
    path = write_table(tmp_path / "scans.csv", scans)
    frame = pd.DataFrame(scans.values, columns=scans.axis)
    frame.insert(0, "protein", lab(scans, "protein"))
    by_name = frame.set_axis(pd.Index(scans.samples, name="sample"))
    for data in (
        str(path),
        tmp_path,
        by_name,
        by_name.reset_index().iloc[::-1].iloc[::-1],
        by_name.reset_index().set_index("sample", drop=False),
        frame.set_axis(scans.samples),
        [by_name.iloc[:2], scans.take([2, 3]), by_name.iloc[4:]],
        nirmill.Spectra(
            frame.iloc[:, 1:],
            list(scans.axis),
            scans.samples,
            "nm",
            "absorbance",
            frame[["protein"]],
        ),
    ):
        read = nirmill.read(data)
        assert read.samples == scans.samples
        np.testing.assert_allclose(read.absorbance(), scans.values, rtol=1e-14)
        np.testing.assert_array_equal(lab(read, "protein"), lab(scans, "protein"))


def test_the_lab_loop_returns_objects_and_prints_nothing(model, capfd):
    scans = mixtures(30, 1, prefix="N")
    sheet = pd.DataFrame({"Sample ID": scans.samples, "Protein (%)": lab(scans, "protein") + 0.5})
    bare = replace(scans, columns={})
    picks = nirmill.select(model, bare, count=np.int64(4), random=2)
    check = nirmill.validate(model, bare, lab=sheet)
    adjusted = nirmill.adjust(model, bare, lab=sheet)
    moved = nirmill.transfer(model, to=replace(bare, values=bare.values + 0.01), from_=bare)
    brand = nirmill.train_authenticity(mixtures(25), name="brand", method="gauss")

    assert len(picks) == len(set(picks.samples) & set(scans.samples)) == 6
    assert check.advice == {"protein": "adjust"}
    assert check.table.bias[0] == pytest.approx(-0.5, abs=0.1)
    assert any("NIR reads" in note for note in check.notes)
    assert nirmill.validate(adjusted, mixtures(30, 2, prefix="M")).table.bias[0] > 0.4
    assert list(moved.table.target) == ["protein"]
    assert list(nirmill.validate(brand, bare).advice) == ["brand"]
    assert "verdict" in brand.predict(bare)
    assert capfd.readouterr() == ("", "")


def test_a_notebook_shows_the_report_and_users_text_stays_text(model, files):
    assert html.escape(model.report) in model._repr_html_()
    assert "protein" in model.report
    assert "rmsecv" in nirmill.load(files[0])._repr_html_()
    scans = replace(mixtures(3, 1), samples=["<script>1</script>", "b", "c"])
    shown = nirmill.select(model, scans)._repr_html_()
    assert "&lt;script&gt;" in shown
    assert "<script>" not in shown


def test_a_model_can_be_sent_to_another_process(model):
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.id, copy.notes, copy.rows) == (model.id, model.notes, model.rows)


SCANS = mixtures(12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.predict(SCANS.values), r"from a ndarray.*nirmill\.Spectra\("),
        (lambda m: m.predict(pd.Series([1.0, 2])), "from a Series"),
        (lambda m: m.predict({"950": [1]}), "from a dict"),
        (lambda m: m.predict(None), "from a NoneType"),
        (lambda m: m.predict([[0.1, 0.2]]), "from a list"),
        (lambda m: m.predict([]), "no scans"),
        (lambda m: m.predict(SCANS.take([])), "at least one scan"),
        (lambda m: m.predict(pd.DataFrame()), "one row of column names"),
        (lambda m: m.predict(pd.DataFrame(SCANS.values)), "the table"),
        (lambda m: m.predict("absent.csv"), "absent.csv"),
        (lambda m: m.predict(SCANS, quantity="reflectance"), "these Spectra say absorbance"),
        (lambda m: m.predict(SCANS, quantity="shine"), "quantity='shine'"),
        (lambda m: m.predict(SCANS, limits={"protein": 12}), "limits="),
        (lambda m: m.predict(SCANS, limits={"ash": {"max": 1}}), "no target 'ash'"),
        (lambda m: m.predict(replace(SCANS, columns={"year": [1]})), "'year' has 1 cells"),
        (lambda m: m.save("model.csv"), "must end in .onnx"),
        (lambda m: m.save(7), "not a int"),
        (lambda m: nirmill.Spectra([[1, 2], [3]], [950, 960], "ab"), r"\(scans, channels\)"),
        (lambda m: nirmill.Spectra(np.ones(2), [950, 960], ["a"]), "values have shape"),
        (lambda m: m.predict(replace(SCANS, columns={"a": 3})), "a list of cells"),
        (lambda m: SCANS.absorbance([1500, 1200]), "ascending nm"),
        (lambda m: SCANS.take("a"), "row numbers or a mask"),
        (lambda m: nirmill.Model("m.onnx"), "nirmill.load"),
        (lambda m: nirmill.load(SCANS), "not a Spectra"),
        (lambda m: nirmill.train(SCANS), r"with targets=\['COLUMN'\] or pasting=True"),
        (lambda m: nirmill.train(SCANS, target="protein"), "did you mean 'targets'"),
        (lambda m: nirmill.train(SCANS, "protein", folds=1), "folds=1: Expected int >= 3"),
        (lambda m: nirmill.train(SCANS, "protein", seed="1"), "seed='1': Expected int"),
        (lambda m: nirmill.train(SCANS, "protein", group=object()), "group= cannot take"),
        (lambda m: nirmill.train(SCANS, "protein", lab=SCANS.values), "a file or a pandas table"),
        (lambda m: nirmill.train(SCANS, lab(SCANS, "protein")), "targets="),
        (
            lambda m: nirmill.train(with_columns(SCANS, product="ab" * 6), "protein"),
            "with product=",
        ),
        (lambda m: nirmill.select(m), "missing a required argument: 'data'"),
        (lambda m: nirmill.select(SCANS, m), "a Model or its file"),
        (lambda m: nirmill.select(m, SCANS, rvu=True), "no option 'rvu'"),
        (lambda m: nirmill.transfer(m, SCANS, from_=SCANS, lab="lab.csv"), "either from_= or lab="),
    ],
)
def test_a_wrong_type_or_shape_gives_our_own_error_in_pythons_words(model, call, message):
    with pytest.raises(nirmill.NirmillError, match=message) as caught:
        call(model)
    assert " --" not in str(caught.value)


@pytest.mark.parametrize(("said", "n_jobs"), [({"n_jobs": 3}, 3), ({}, -1)])
def test_a_callers_joblib_backend_is_used_on_all_cores_or_as_said(monkeypatch, said, n_jobs):
    asked = []

    class Recording(ThreadingBackend):
        def configure(self, n_jobs=1, *others, **more):
            asked.append(n_jobs)
            return super().configure(n_jobs, *others, **more)

    # As for a large table, whose work is worth sharing.
    monkeypatch.setattr(parallel, "_SMALL_TABLE", 0)
    with joblib.parallel_config(backend=Recording(), **said):
        nirmill.train(mixtures(20), "protein", **QUICK)
    assert set(asked) == {n_jobs}


@pytest.mark.parametrize("name", sorted(set(nirmill.__all__) - {"NirmillError"}))
def test_every_public_name_documents_its_arguments_and_gives_an_example(name):
    public = getattr(nirmill, name)
    assert ">>> " in public.__doc__
    if inspect.isfunction(public):
        assert all(each in public.__doc__ for each in inspect.signature(public).parameters)


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", *map(str, arguments)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return set(re.findall(r"\| +([\w.]+)$", log, re.MULTILINE))


def test_talking_to_a_station_needs_no_numpy():
    assert "numpy" not in imported_by("-m", "nirmill", "status", "--help")


def test_importing_nirmill_loads_no_library():
    assert not {"numpy", "msgspec", "typer"} & imported_by("-c", "import nirmill")


@pytest.mark.parametrize(
    ("name", "unneeded"),
    [
        ("predict", {"scipy", "joblib", "matplotlib", "jinja2", "nirmill_training"}),
        ("select", {"scipy.stats", "scipy.linalg", "matplotlib"}),
        ("validate", {"scipy.stats", "onnx"}),
        ("adjust", {"scipy.stats", "matplotlib"}),
    ],
)
def test_quick_commands_load_only_what_they_need(model, tmp_path, name, unneeded):
    new = write_table(tmp_path / "new.csv", mixtures(30, 1, prefix="N"))
    written = ["-o", tmp_path / "n.onnx"] if name == "adjust" else []
    loaded = imported_by("-m", "nirmill", name, model.save(tmp_path / "m.onnx"), new, *written)
    assert "onnxruntime" in loaded
    # SciPy loads its parts on first use, and the log then shows only what those import.
    packages = {".".join(each.split(".")[:depth]) for each in loaded for depth in (1, 2)}
    assert not packages & {"pandas", "sklearn", *unneeded}
