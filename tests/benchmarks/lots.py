"""Whether the intervals of lots hold the truth, on the two public sets with real repeats.

Samples are held out in turn, and their scans are drawn into lots. The rice has no lab values, so
its target is the subspecies, as 0 or 100 percent japonica.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import nirmill
from tests.benchmarks.real_data import show
from tests.support.models import THIS_YEAR

PROBES = (1, 3, 6)
DRAWS = 100
FOLDS = 11


def tables(data):
    milk = pd.read_csv(Path(data, "milk_blends", "all.csv"))
    yield "milk_blends", milk.rename(columns={"coconut_pct": "truth"})
    rice = pd.read_csv(Path(data, "rice_lots", "all.csv"))
    truth = 100.0 * (rice["subspecies"] == "japonica").rename("truth")
    yield "rice_lots", pd.concat([rice["sample"], truth, rice.select_dtypes("number")], axis=1)


def held_out_lots(table):
    rng, fold_of = np.random.default_rng(0), table.groupby("sample").ngroup() % FOLDS
    for fold, held_out in table.groupby(fold_of):
        model = nirmill.train(table[fold_of != fold], targets=["truth"], folds=5, harvest=THIS_YEAR)
        for _, scans in held_out.groupby("sample"):
            for size in PROBES:
                rows = np.concatenate([rng.choice(len(scans), size, False) for _ in range(DRAWS)])
                ids = [f"L{lot}" for lot in np.repeat(np.arange(DRAWS), size)]
                lots = model.predict(scans.iloc[rows].assign(sample=ids), by_sample=True)
                yield lots.assign(probes=size, lab=scans["truth"].iloc[0])


def main(data):
    for name, table in tables(data):
        for size, lots in pd.concat(held_out_lots(table)).groupby("probes"):
            ok, label = lots[lots["status"] == "ok"], f"{name}, lots of {size}"
            inside = ok["lab"].between(ok["truth_low"], ok["truth_high"]).mean()
            half = (ok["truth_high"] - ok["truth"]).median()
            rmsep = np.sqrt(np.mean((ok["truth"] - ok["lab"]) ** 2))
            show(f"{label}: inside the interval", f"{inside:.1%}", "92-98%")
            show(
                f"{label}: ok, half width, RMSEP",
                f"{len(ok) / len(lots):.0%}, {half:.1f}, {rmsep:.1f}",
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
