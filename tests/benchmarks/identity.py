"""Identity models on public data: accuracy beside PLS-DA, candidates, and unknown classes."""

import sys
from itertools import product
from pathlib import Path

import numpy as np
from scipy.signal import savgol_filter

import nirmill
from nirmill_agent.station.acquisition.sample import Scans
from nirmill_agent.station.analysis.recogniser import Recogniser
from nirmill_training.estimators.recipes import fitting_windows
from nirmill_training.tasks.identity.methods import RidgeBlend
from tests.benchmarks.real_data import show, with_values
from tests.support.models import with_columns

# Sets that have no test file, with their nested accuracy: (files, label, options).
NESTED = [
    ("harvests/maize", "year", {}),
    ("harvests/cassava", "year", {}),
    ("barley/train", "country", {}),
    ("nirscan_powders/all", "label", {"group": "batch"}),
    ("rice_lots/all", "subspecies", {}),
]


def column(scans, name):
    return np.array(scans.columns[name])


def unknown_powders(data):
    scans = nirmill.read(data / "nirscan_powders/all.csv")
    labels = column(scans, "label")
    for powder in np.unique(labels):
        model = nirmill.train_identity(scans.take(labels != powder), "label", group="batch")
        found = model.predict(scans.take(labels == powder))
        own = model.card["identity"]["validation"]["outliers"]["rate"]
        figure = f"{np.mean(found.status == 'outlier'):.0%} (known: {own:.1%})"
        show(f"{powder} left out: outliers", figure, "90%")


def beside_plsda(data):
    for name, label, options in NESTED:
        model = nirmill.train_identity(data / f"{name}.csv", label, **options)
        ours, theirs = model.card["identity"]["validation"]["accuracy_by_method"].values()
        n = len(model.card["identity"]["classes"])
        show(f"{name}, {label} ({n} classes): nested accuracy", f"{ours:.1%}, PLS-DA {theirs:.1%}")


def second_derivatives(data):
    for name, label, options in [("sorghum/train", "label", {}), *NESTED]:
        scans = nirmill.read(data / f"{name}.csv")
        scans = with_values(scans, savgol_filter(scans.values, 11, 2, deriv=2))
        usual = [fitting_windows(text, len(scans.axis)) for text in RidgeBlend.default_recipes]
        for title, asked in {"default": {}, "usual recipes": {"preprocess": usual}}.items():
            model = nirmill.train_identity(scans, label, **options, **asked)
            rate = model.card["identity"]["validation"]["accuracy"]["rate"]
            show(f"{name} as second derivatives, {title}", f"{rate:.1%}")


def durum(data):
    scans = nirmill.read([data / "wheat/train.csv", data / "wheat/test.csv"])
    kinds = np.where(column(scans, "variety") == "Durum", "durum", "common")
    scans = with_columns(scans, kind=kinds)
    # All the durum is of this one source, which a model might learn in its place.
    alike = (column(scans, "country") == "Spain") & (column(scans, "year") == "2007")
    for title, some in {"all wheat": scans, "wheat of Spain, 2007": scans.take(alike)}.items():
        figures = nirmill.train_identity(some, "kind").card["identity"]["validation"]
        for kind, hits in figures["hit_rates"].items():
            n = hits["samples"]
            show(f"{title}: {kind} named rightly", f"{hits['rate'] * n:.0f} of {n}")


def unseen_years(data):
    scans = nirmill.read([data / name / "train.csv" for name in ("wheat", "barley")])
    labels, years = column(scans, "label"), column(scans, "year")
    for year in (each for each in np.unique(years) if each and np.sum(years == each) >= 10):
        model = nirmill.train_identity(scans.take(years != year), "label", folds=4)
        found = model.predict(scans.take(years == year))
        wrong = found.identity != labels[years == year]
        figure = f"{wrong.sum()} of {len(found)}, {np.sum(wrong & (found.status == 'ok'))} ok"
        show(f"wheat + barley, {year} left out: named wrongly", figure)


def without_an_identity_model(data):
    """A station's logic, given only the two default calibrations."""
    names = ("wheat", "barley")
    models = {it: [nirmill.train(data / it / "train.csv", "protein").runtime] for it in names}
    recogniser = Recogniser(models, {name: name for name in names})
    targets = {("wheat", "barley"): "at most 5%", ("barley", "barley"): "85%"}
    for grain, selected in product(names, names):
        scans = nirmill.read([data / grain / "train.csv", data / grain / "test.csv"])
        is_test = np.isin(scans.samples, nirmill.read(data / grain / "test.csv").samples)
        # A calibration's own training scans would flatter it.
        absorbance = scans.absorbance()[is_test | (grain != selected)]
        alone = np.array([it.status == "ok" for it in models[selected][0].predict(absorbance)])
        agreed = [
            not recogniser.recognise(Scans(scans.wavelengths_nm, it[None]), selected).objection
            for it in absorbance
        ]
        figure = f"{np.sum(alone & agreed)} of {len(alone)} (alone: {alone.sum()})"
        show(f"{grain} scans ok as {selected}", figure, targets.get((grain, selected), ""))


def on_test_files(data, *sets, targets=("", "")):
    train, test = ([data / name / f"{part}.csv" for name in sets] for part in ("train", "test"))
    truth = column(nirmill.read(test), "label")
    for method in ("auto", "plsda"):
        found = nirmill.train_identity(train, "label", method=method).predict(test)
        candidates = found.candidates.fillna("").str.split(";")
        covered = [name in each for name, each in zip(truth, candidates, strict=True)]
        single = [len(each) == 1 and each != [""] for each in candidates]
        title, wanted = f"{' + '.join(sets)}, {method}", targets if method == "auto" else ("", "")
        show(f"{title}: named rightly", f"{np.mean(found.identity == truth):.1%}", wanted[0])
        show("  mean probability", f"{found.probability.mean():.1%}")
        show("  among the candidates", f"{np.mean(covered):.1%}", wanted[1])
        show("  one candidate", f"{np.mean(single):.0%}")
        show("  outliers", f"{np.mean(found.status == 'outlier'):.1%}")


if __name__ == "__main__":
    data = Path(sys.argv[1])
    unknown_powders(data)
    beside_plsda(data)
    second_derivatives(data)
    durum(data)
    unseen_years(data)
    without_an_identity_model(data)
    on_test_files(data, "wheat", "barley")
    on_test_files(data, "sorghum", targets=("90%", "93-97%"))
