"""The example notebook, in a real kernel."""

import csv

import nbformat
import pytest
from nbclient import NotebookClient

import nirmill
from tests.support.deployment import CHECKOUT


def test_the_notebook_goes_from_a_file_to_a_station(tmp_path):
    notebook = nbformat.read(CHECKOUT / "docs/pipeline.ipynb", as_version=4)
    nbformat.validate(notebook)
    NotebookClient(notebook, timeout=200, resources={"metadata": {"path": tmp_path}}).execute()
    model = nirmill.load(tmp_path / "protein.onnx")
    assert model.card["method"] == "own"
    expected = model.predict(tmp_path / "new.csv").protein[0]
    [shown] = csv.DictReader(notebook.cells[-1].outputs[-1].text.splitlines())
    assert (float(shown["protein"]), shown["simulated"]) == (pytest.approx(expected), "true")
