"""siPLS (3 of 20 intervals, 5 targets, 10 grouped folds, 10 components) against ikpls.

One thread each, on simulated spectra. ikpls runs a sample of the combinations, and its time is
scaled to all 1,140. Run with OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE unset.
"""

import contextlib
import io
import time
import tracemalloc
import warnings

import numpy as np
from ikpls.fast_cross_validation.numpy import PLS as FastCrossValidation
from ikpls.numpy import PLS
from threadpoolctl import threadpool_limits

from nirmill_drivers.simulator import simulate_table
from nirmill_training import SynergyIntervalPLS
from nirmill_training.estimators.pls import channels_of
from nirmill_training.validation.folds import grouped_folds, link
from tests.benchmarks.real_data import show
from tests.support.models import lab

COMPONENTS = 10
UNSCALED = {"center_X": True, "center_Y": True, "scale_X": False, "scale_Y": False}


def problem(n_scans, n_channels):
    rice = simulate_table("rice", samples=n_scans * 3 // 5).take(np.arange(n_scans))
    X = rice.absorbance(np.linspace(*rice.wavelengths_nm[[0, -1]], n_channels))
    X = X + np.random.default_rng(0).normal(0, 2e-5, X.shape)
    peak, trough, final = (lab(rice, name) for name in ("peak", "trough", "final"))
    Y = np.column_stack([peak, trough, final, peak - trough, final - peak])
    return X, Y, grouped_folds(link(rice.samples), 10, seed=0)


def refitting(algorithm):
    def squared_errors(X, y, splits):
        total = 0
        for train, test in splits:
            model = PLS(algorithm=algorithm, **UNSCALED)
            model.fit(X[train], y[train], COMPONENTS)
            total += np.sum((model.predict(X[test])[..., 0] - y[test]) ** 2, axis=1)
        return total

    return squared_errors


def fast_cross_validation(algorithm):
    def squared_errors(X, y, splits):
        folds = np.empty(len(X), dtype=int)
        for fold, (_, test) in enumerate(splits):
            folds[test] = fold
        model = FastCrossValidation(algorithm=algorithm, **UNSCALED)
        with contextlib.redirect_stdout(io.StringIO()):
            by_fold = model.cross_validate(
                X,
                y,
                COMPONENTS,
                folds,
                lambda lab, predicted: np.sum((predicted - lab) ** 2, axis=(1, 2)),
                n_jobs=1,
                verbose=0,
            )
        return sum(by_fold.values())

    return squared_errors


def compare(n_scans, n_channels, n_sampled, target=""):
    X, Y, splits = problem(n_scans, n_channels)
    search = SynergyIntervalPLS(20, 3, COMPONENTS, splits)
    start = time.process_time()
    search.fit(X, Y)
    ours = time.process_time() - start
    tracemalloc.start()
    search.fit(X, Y)
    peak = tracemalloc.get_traced_memory()[1] + X.nbytes
    tracemalloc.stop()
    show(f"{n_scans:,} x {n_channels:,}: nirmill", f"{ours:.2f} s, {peak / 2**30:.2f} GiB", "2 GiB")

    sampled = np.linspace(0, len(search.combinations_) - 1, n_sampled).astype(int)
    times = []
    for mode in (refitting, fast_cross_validation):
        for algorithm in (1, 2):
            peer, start = mode(algorithm), time.process_time()
            parts = [X[:, channels_of(search.combinations_[i], n_channels, 20)] for i in sampled]
            errors = np.array([[peer(part, y, splits) for y in Y.T] for part in parts])
            times.append((time.process_time() - start) * len(search.combinations_) / n_sampled)
            gap = np.abs(np.sqrt(errors / n_scans) / search.rmsecv_[sampled] - 1).max()
            label = f"  ikpls, {mode.__name__}, algorithm {algorithm}"
            show(label, f"{times[-1]:.1f} s, RMSECV within {gap:.0e}")
    show("  speed-up over the fastest", f"{min(times) / ours:.1f}x", target)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        compare(326, 1154, 30, "10x, within 1e-8")
        compare(60, 576, 30)
        compare(5000, 1557, 3)
