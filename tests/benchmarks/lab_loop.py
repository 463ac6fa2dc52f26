"""``select`` against random picks.

Run as: python -m tests.benchmarks.lab_loop DATA_FOLDER
"""

import sys
import tempfile

import numpy as np
from threadpoolctl import threadpool_limits

from nirmill_agent.model import Model
from nirmill_training.data.dataset import Dataset
from nirmill_training.maintenance.selection import pick_samples
from nirmill_training.tasks.regression.methods import METHODS
from tests.benchmarks.real_data import Workbench, rms, show
from tests.support.models import lab, quick_model, with_columns


def selection(bench):
    """Start from 20 samples, add 20 from the rest of the training file, and score the test file."""
    ratios = []
    for name, target in (
        ("wheat", "protein"),
        ("wheat", "moisture"),
        ("barley", "protein"),
        ("barley", "moisture"),
        ("wheat_kernels", "protein"),
        ("tecator", "fat"),
        ("tecator", "protein"),
        ("coffee_barley", "barley_pct"),
    ):
        train, test = bench.read(name, "train"), bench.read(name)
        picked, drawn = np.array([_one_start(train, test, target, seed) for seed in range(10)]).T
        ratios.append(rms(picked) / rms(drawn))
        show(f"{name} {target}: RMSEP, picked and random", f"{rms(picked):.3f}, {rms(drawn):.3f}")
    show("picked over random, geometric mean", f"{np.exp(np.log(ratios).mean()):.2f}", "under 1")


def _one_start(train, test, target, seed):
    rng = np.random.default_rng(seed)
    start, pool = np.split(rng.permutation(len(train)), [20])
    axis, values = train.wavelengths_nm, lab(train, target)

    def rmsep(added):
        rows = np.concatenate([start, added])
        fitted = METHODS["auto"](axis).fit(train.absorbance()[rows], values[rows, None], rows, rows)
        return rms(fitted[0].estimator.predict(test.absorbance()) - lab(test, target))

    # A model with no skill would be refused, so a target that 20 samples can learn stands in.
    first = with_columns(train.take(start), level=train.absorbance()[start].mean(axis=1))
    model = Model(quick_model(first, ["level"], preprocess=["raw"]))
    picks = pick_samples(model, Dataset.build(train.take(pool), axis), 20, 0, seed)
    picked = [train.samples.index(pick.sample) for pick in picks.values()]
    return rmsep(picked), rms([rmsep(rng.choice(pool, 20, replace=False)) for _ in range(3)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        selection(Workbench(sys.argv[1], scratch))
