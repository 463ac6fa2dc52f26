"""Real models, small enough to train in a moment."""

import zlib
from dataclasses import replace
from functools import cache

import numpy as np

from nirmill_agent.csv_table import write_csv
from nirmill_agent.model.dating import harvests_of, with_harvests
from nirmill_agent.model.harvest import today
from nirmill_agent.model.operations import Targets
from nirmill_drivers.formats import join, numbers
from nirmill_drivers.formats.writing import spectra_rows
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.lab.source import LabSource
from nirmill_training.data.targets import make_targets
from nirmill_training.tasks.identity.task import IdentityTask
from nirmill_training.tasks.regression.task import RegressionTask

AXIS_NM = np.linspace(950, 1650, 71)
THIS_YEAR = str(today().year)


def mixtures(n=40, seed=0, repeats=1, axis_nm=AXIS_NM, prefix="S", lab_noise=0.05):
    """Made-up scans of a mixture, with ``protein`` and ``moisture`` columns and some scatter."""
    rng = np.random.default_rng(seed)
    bands = np.exp(-(((axis_nm - np.array([[1500], [1420], [1200], [1050]])) / 45) ** 2))
    amounts = rng.normal([12, 13, 60, 3], [1.5, 1, 2, 1], (n, 4))
    lab = (amounts[:, :2] + rng.normal(0, lab_noise, (n, 2))).round(3).repeat(repeats, axis=0)
    clean = amounts.repeat(repeats, axis=0) @ bands / 100 + axis_nm / 4000
    size = (len(clean), 1)
    values = clean * rng.normal(1, 0.04, size) + rng.normal(0, 0.02, size)
    return Spectra(
        values + rng.normal(0, 2e-4, clean.shape),
        axis_nm,
        [f"{prefix}{row // repeats:03}" for row in range(len(clean))],
        columns={"protein": list(map(str, lab[:, 0])), "moisture": list(map(str, lab[:, 1]))},
    )


def grains(sizes, seed=0, contrast=0.02, **options):
    """Made-up scans of named classes, in ``label``. Each name has its own band."""
    parts = []
    for name, n in sizes.items():
        key = zlib.crc32(name.encode())
        scans = mixtures(n, [seed, key], prefix=f"{name}-{seed}-", **options)
        band = np.exp(-(((scans.axis - 1000 - key % 601) / 20) ** 2))
        scans = replace(scans, values=scans.values + contrast * band)
        parts.append(with_columns(scans, label=[name] * len(scans)))
    return join(parts)


def lab(spectra, target):
    return numbers(spectra.columns[target], target, spectra.origin)


def with_columns(spectra, **columns):
    texts = {name: list(map(str, cells)) for name, cells in columns.items()}
    return replace(spectra, columns={**spectra.columns, **texts})


def scans(*samples, **columns):
    """Made-up scans with these ids, and no columns but these."""
    return with_columns(replace(mixtures(len(samples)), samples=samples, columns={}), **columns)


def samples_among(samples, spectra, values):
    """Return the sample and the fold's group of each scan."""
    scans = Spectra(spectra, np.arange(spectra.shape[1]) + 900.0, list(samples))
    data = Dataset.build(scans, scans.axis, lab=values)
    return data.repeats, data.groups


def study_of(
    spectra, targets=("protein",), method="pls", preprocess=("snv",), harvest=THIS_YEAR, **options
):
    """As after ``--harvest``, rows that name no harvest are checked for today's scans."""
    asked = Targets(targets=targets, pasting=options.pop("pasting", False))
    targets = make_targets(asked, LabSource(), spectra)
    options.setdefault("folds", 4)
    task = RegressionTask(targets=targets, method=method, preprocess=preprocess, **options)
    stated = (it or harvest for it in harvests_of(spectra))
    return task.run(with_harvests(spectra, stated) if harvest else spectra)


def quick_model(spectra, *arguments, **options):
    """Return the bytes of a model file."""
    return study_of(spectra, *arguments, **options).export()


@cache
def grain_identifier(seed=0):
    """Return the bytes of a model that knows the `grains` wheat, barley and rye."""
    task = IdentityTask(name="grain", label="label", preprocess=["snv"], folds=3)
    return task.run(grains({"wheat": 25, "barley": 25, "rye": 25}, seed)).export()


@cache
def grain_protein(grain, seed=0, target="protein"):
    """Return the bytes of a calibration for one of the `grains`."""
    return quick_model(grains({grain: 40}, seed), [target])


def write_table(path, spectra):
    with path.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, *spectra_rows(spectra))
    return path
