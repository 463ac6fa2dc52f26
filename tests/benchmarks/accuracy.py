"""Accuracy, intervals, guards, authenticity and cost of the default models.

Run as: python -m tests.benchmarks.accuracy DATA_FOLDER [SECTION...]
"""

import sys
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from nirmill_agent.model import Model
from nirmill_drivers.formats import join
from nirmill_training.data.dataset import Dataset
from nirmill_training.tasks.regression.methods import METHODS
from nirmill_training.tasks.task import NoSkillError
from tests.benchmarks.real_data import (
    Workbench,
    errors,
    flagged,
    judge,
    rms,
    show,
    with_values,
)
from tests.benchmarks.training_cost import cost
from tests.support.cli import nirmill
from tests.support.models import lab, quick_model


def regression(bench):
    ratios, widths, inside, flags = [], [], [], []
    for name, target, tuned_pls in bench.tasks():
        test = bench.read(name)
        predictions = judge(bench.train(name, target), test)
        error, is_flagged = errors(predictions, test, target), flagged(predictions)
        half = np.array([(p.values[target].high - p.values[target].low) / 2 for p in predictions])
        scored = ~is_flagged & np.isfinite(error)
        ratios.append(rms(error) / tuned_pls)
        widths += list(half[scored] / rms(error))
        inside += list((np.abs(error) <= half)[scored])
        flags += list(is_flagged)
        covered = np.mean((np.abs(error) <= half)[scored])
        show(
            f"{name} {target}: RMSEP {rms(error):.4g}, tuned PLS {tuned_pls:g}",
            f"ratio {ratios[-1]:.2f}, {covered:.0%} inside, {is_flagged.sum()}/{len(test)} flagged",
        )
    show("RMSEP over tuned PLS, geometric mean", f"{np.exp(np.log(ratios).mean()):.3f}", "0.66")
    show("  median", f"{np.median(ratios):.3f}", "0.85")
    show("  worst", f"{max(ratios):.3f}", "1.3")
    show("ok scans inside their interval", f"{np.mean(inside):.1%}", "91-99%")
    show("median half width over RMSEP", f"{np.median(widths):.2f}", "under 3")
    show("ordinary test scans flagged", f"{np.mean(flags):.1%}", "8%")


def resplits(bench):
    """The training files alone, split 70 to 30 by group. The three corn_m5 tasks count as one."""
    ratios = {}
    for name, target, _ in bench.tasks():
        scans = bench.read(name, "train")
        data = Dataset.build(scans, scans.wavelengths_nm, [target], lab(scans, target)[:, None])
        data, missed = data.with_lab_values(), {"auto": [], "pls": []}
        groups = np.unique(data.groups)
        for seed in range(100, 103 if len(data) > 250 else 112):
            drawn = np.random.default_rng(seed).permutation(groups)[: int(0.3 * len(groups))]
            train, test = (data.take(np.isin(data.groups, drawn) == it) for it in (False, True))
            for method, found in missed.items():
                (choice,) = METHODS[method](data.wavelengths_nm).fit(
                    train.absorbance, train.lab, train.groups, train.repeats
                )
                found += list(choice.estimator.predict(test.absorbance) - test.lab[:, 0])
        ratio = rms(missed["auto"]) / rms(missed["pls"])
        ratios.setdefault(name if name == "corn_m5" else (name, target), []).append(np.log(ratio))
        show(f"{name} {target}: RMSEP over --method pls", f"{ratio:.2f}")
    show("geometric mean", f"{np.exp(np.mean([np.mean(each) for each in ratios.values()])):.3f}")


def few_samples(bench):
    """Calibrations on 15 wheat samples with a fixed recipe, scored on all the others."""
    wheat = join([bench.read("wheat", part) for part in ("train", "test")])
    wheat = replace(wheat, columns={"protein": wheat.columns["protein"]})
    inside, ratings, path = [], Counter(), bench.scratch / "few.onnx"
    for draw in range(30):
        few, others = map(wheat.take, np.split(np.random.default_rng(draw).permutation(150), [15]))
        with suppress(NoSkillError):
            path.write_bytes(quick_model(few, preprocess=["snv,d1:9"], folds=None))
            values = [each.values["protein"] for each in judge(path, others)]
            pairs = zip(values, lab(others, "protein"), strict=True)
            inside.append(np.mean([v.low <= y <= v.high for v, y in pairs if v.status == "ok"]))
            ratings[Model.load(path).card["targets"]["protein"]["validation"]["fit_for"]] += 1
    figure = f"{np.mean(inside):.1%}, {min(inside):.1%}"
    show(f"ok scans inside, {len(inside)} draws: mean, least", figure, "75%")
    show("  ratings", str(dict(ratings)))


def guards(bench):
    for harvest, title in ((None, "Of their own harvest"), ("next", "As scans of a new harvest")):
        print(title)
        _guards(bench, partial(judge, harvest=harvest))


def _guards(bench, judge):
    wheat = bench.train("wheat", "protein")
    for model, name, target in (
        (wheat, "barley", "90%"),
        (wheat, "maize_flour", "100%"),
        (bench.train("corn_m5", "protein"), "corn_mp5", "100%"),
    ):
        found = [flagged(judge(model, bench.read(name, part))) for part in ("train", "test")]
        show(f"{model.stem} flags {name}", f"{np.concatenate(found).mean():.1%}", target)
    maize = bench.read("maize_flour")
    found = flagged(judge(bench.train("maize_flour", "cooked_moisture"), maize))
    drifted = np.array(maize.columns["batch"]) == "YC17"
    failed = np.array(maize.samples) == "YC16:1029"
    for label, rows, target in (
        ("the failed scan", failed, "1"),
        ("drifted YC17 scans", drifted, "13"),
        ("its other scans", ~drifted & ~failed, ""),
    ):
        show(f"maize_flour flags {label}", f"{found[rows].sum()} of {rows.sum()}", target)

    missed = {}
    for name, target, _ in bench.tasks():
        test = bench.read(name)
        for fault, values in _faults(test.values).items():
            found = flagged(judge(bench.train(name, target), with_values(test, values)))
            missed.setdefault(fault, []).extend(np.where(found, "", name).tolist())
    for fault, scans in missed.items():
        where = " ".join(sorted(set(scans)))
        show(
            f"{fault}: scans that read ok{where}",
            f"{len(scans) - scans.count('')} of {len(scans)}",
            "0",
        )


def _faults(values):
    rng = np.random.default_rng(0)
    channels = np.arange(values.shape[1])
    place = rng.integers(len(channels) // 10, len(channels) * 9 // 10, (len(values), 1))
    return {
        "spike of 0.05 AU": values + 0.05 * (channels == place),
        "step of 0.02 AU": values + 0.02 * (channels >= place),
        "white tile": rng.normal(0.01, 0.002, values.shape),
        "reflectance as absorbance": 10**-values,
    }


def robustness(bench):
    train, test = bench.read("wheat", "train"), bench.read("wheat")
    values, protein = train.values.copy(), lab(train, "protein")
    values[10, 60:] += 0.3
    protein[20] *= 10
    spoilt = replace(train, values=values, columns={"protein": list(map(str, protein))})
    path = bench.scratch / "spoilt.onnx"
    nirmill("train", bench.table(spoilt), "--target", "protein", "-o", path)
    report = path.with_suffix(".html").read_text()
    named = sum(train.samples[row] in report for row in (10, 20))
    show("wheat with a corrupt scan and a typo: rows named", f"{named} of 2", "2")
    show("  test RMSEP", f"{rms(errors(judge(path, test), test, 'protein')):.3f}")
    show("  barley flagged", f"{flagged(judge(path, bench.read('barley'))).mean():.0%}", "90%")


def _one_class(bench, name, method, with_fakes=False):
    train, test = bench.read(name, "train"), bench.read(name)
    labels, truth = np.array(train.columns["label"]), np.array(test.columns["label"])
    accepted, rejected, path = [], [], bench.scratch / "one-class.onnx"
    for label in np.unique(labels):
        table = bench.table(train if with_fakes else train.take(labels == label))
        rule = f"label={label}"
        nirmill("train-authenticity", table, "--genuine", rule, "--method", method, "-o", path)
        passed = np.array([each.authenticity.verdict == "genuine" for each in judge(path, test)])
        accepted += list(passed[truth == label])
        rejected += list(~passed[truth != label])
    return ", ".join(f"{sum(x)}/{len(x)} ({np.mean(x):.1%})" for x in (accepted, rejected)) + "  "


def authenticity(bench):
    label = "genuine accepted, others rejected"
    show(f"sorghum: {label}", _one_class(bench, "sorghum", "auto"), "93%, 85%")
    show("  with known fakes", _one_class(bench, "sorghum", "auto", with_fakes=True))
    show(f"oregano: {label}", _one_class(bench, "oregano", "auto"), "16/18, 46/49")


def paper_methods(bench):
    for name, target, method, goal in (
        ("wheat", "protein", "pls", "0.38"),
        ("beer", "extract", "ipls", "0.20"),
        ("beer", "extract", "sipls", "0.20"),
        ("tecator", "fat", "ann", "0.65"),
    ):
        test = bench.read(name)
        error = rms(
            errors(judge(bench.train(name, target, "--method", method), test), test, target)
        )
        show(f"{name} {target}, --method {method}: RMSEP", f"{error:.3f}", goal)
    for method in ("svdd", "knndd", "gauss", "simca"):
        show(f"sorghum, {method}: accepted, rejected", _one_class(bench, "sorghum", method), "90%")


SECTIONS = (
    regression,
    resplits,
    few_samples,
    guards,
    robustness,
    authenticity,
    paper_methods,
    cost,
)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        workbench = Workbench(sys.argv[1], scratch)
        for section in SECTIONS:
            if section.__name__ in sys.argv[2:] or not sys.argv[2:]:
                print(f"\n{section.__name__}")
                section(workbench)
