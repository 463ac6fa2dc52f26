"""One scan through five PLS models: exported, and as chemotools + scikit-learn pipelines.

On simulated spectra. The exported models also compute intervals and guards; the peers do not.
"""

import timeit
from dataclasses import replace

import numpy as np
from chemotools.derivative import SavitzkyGolay
from chemotools.scatter import StandardNormalVariate
from sklearn.cross_decomposition import PLSRegression
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from nirmill_agent.model import Model
from nirmill_drivers.simulator import simulate_table
from nirmill_drivers.spectra import AxisUnit
from tests.benchmarks.real_data import show
from tests.support.models import lab, quick_model


def microseconds(function):
    return np.median(timeit.repeat(function, number=20, repeat=50)) / 20 * 1e6


def compare(n_channels):
    rice = simulate_table("rice")
    peak, trough, final = (lab(rice, name) for name in ("peak", "trough", "final"))
    values = {"a": peak, "b": trough, "c": final, "d": peak - trough, "e": final - peak}
    axis = np.linspace(1100, 2490, n_channels)
    X = rice.absorbance(axis)
    columns = {name: list(map(str, column)) for name, column in values.items()}
    table = replace(rice, values=X, axis=axis, unit=AxisUnit.NM, columns=columns)
    together = Model(quick_model(table, list(values), preprocess=["snv,d2:15"]))
    apart = [Model(quick_model(table, [name], preprocess=["snv,d2:15"])) for name in values]
    pipelines = [
        make_pipeline(
            StandardNormalVariate(),
            SavitzkyGolay(15, 2, 2),
            PLSRegression(together.card["targets"][name]["settings"]["components"], scale=False),
        ).fit(X, y)
        for name, y in values.items()
    ]
    scan = X[:1].copy()
    peer = microseconds(lambda: [pipeline.predict(scan) for pipeline in pipelines])
    show(f"{n_channels} channels: chemotools + scikit-learn", f"{peer:.0f} us")
    for label, models in (("one file", [together]), ("five files", apart)):
        ours = microseconds(lambda models=models: [model.predict(scan) for model in models])
        show(f"  nirmill, {label}", f"{ours:.0f} us, {peer / ours:.0f}x", "30x")


if __name__ == "__main__":
    with threadpool_limits(1):
        compare(228)
        compare(1154)
