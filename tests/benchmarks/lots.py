"""Whether the intervals of lots hold the truth, on real repeats: 11 milk blends of 20 scans.

Each blend is held out in turn, and its scans are drawn into lots.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import nirmill
from tests.benchmarks.real_data import show

TARGET = "coconut_pct"
PROBES = (1, 3, 6)
DRAWS = 200


def held_out_lots(table, method):
    rng = np.random.default_rng(0)
    for name, scans in table.groupby("sample"):
        others = table[table["sample"] != name]
        model = nirmill.train(others, targets=[TARGET], method=method, quantity="reflectance")
        for size in PROBES:
            rows = np.concatenate([rng.choice(len(scans), size, False) for _ in range(DRAWS)])
            drawn = scans.iloc[rows].assign(sample=np.repeat(np.arange(DRAWS), size).astype(str))
            lots = model.predict(drawn, by_sample=True, quantity="reflectance")
            yield lots.assign(probes=size, truth=scans[TARGET].iloc[0])


def main(data):
    table = pd.read_csv(Path(data, "milk_blends", "all.csv"))
    for method in ("auto", "pls"):
        for size, lots in pd.concat(held_out_lots(table, method)).groupby("probes"):
            ok = lots[lots["status"] == "ok"]
            low, high = ok[f"{TARGET}_low"], ok[f"{TARGET}_high"]
            label = f"{method}, lots of {size}"
            show(
                f"{label}: inside the interval",
                f"{ok['truth'].between(low, high).mean():.1%}",
                "92-98%",
            )
            show(
                f"{label}: ok, median half width",
                f"{len(ok) / len(lots):.0%}, {(high - low).median() / 2:.2f}",
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
