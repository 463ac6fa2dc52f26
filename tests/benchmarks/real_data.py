"""The public data sets, used through the command line as a user would."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np

from nirmill_agent.model import Model
from nirmill_agent.model.dating import whens_of
from nirmill_agent.model.harvest import When
from nirmill_drivers.formats import read_spectra
from tests.support.cli import nirmill
from tests.support.models import THIS_YEAR, lab, write_table


class Workbench:
    def __init__(self, data, scratch):
        self.data, self.scratch = Path(data), Path(scratch)

    def tasks(self):
        with (self.data / "tasks.csv").open() as file:
            return [(*row[:2], float(row[2])) for row in list(csv.reader(file))[1:]]

    def read(self, name, part="test"):
        return read_spectra([self.data / name / f"{part}.csv"])

    def table(self, spectra, name="table"):
        return write_table(self.scratch / f"{name}.csv", spectra)

    def train(self, name, target, *options):
        """Return the path of a model, trained on first use. A test file is of the same harvest."""
        path = self.scratch / ("-".join([name, target, *options]) + ".onnx")
        if not path.exists():
            asked = "--target", target, "--harvest", THIS_YEAR, *options
            nirmill("train", self.data / name / "train.csv", *asked, "-o", path)
        return path


def judge(path, spectra, harvest=None):
    """Return the graph's predictions; unlike `predict`, this ignores the instrument's name."""
    model = Model.load(path)
    whens = [When(harvest)] * len(spectra) if harvest else whens_of(spectra)
    return model.predict(spectra.absorbance(model.wavelengths_nm), None, whens)


def flagged(predictions):
    return np.array([prediction.status != "ok" for prediction in predictions])


def errors(predictions, spectra, target):
    values = np.array([each.values[target].value for each in predictions], dtype=float)
    return values - lab(spectra, target)


def rms(values):
    return float(np.sqrt(np.nanmean(np.square(values))))


def with_values(spectra, values):
    return replace(spectra, values=values)


def show(label, figure, target=""):
    print(f"{label:<68}{figure:<24}{target and 'target: ' + target}", flush=True)
