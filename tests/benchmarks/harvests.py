"""A year that the model has never seen: as it is, after ``adjust``, and with ``select``.

Run as: python -m tests.benchmarks.harvests DATA_FOLDER [METHOD [MODEL_FOLDER]]

Each year with ten samples is held out in turn, and the errors are pooled. Years with sixteen also
give ten lab values to ``adjust``, in three draws, and the other rows are scored. Models already in
MODEL_FOLDER are not trained again.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import nirmill
from tests.benchmarks.real_data import rms, show

LAB_VALUES, DRAWS, RANDOM_DRAWS = 10, 3, 8


def scored(model, table, target):
    found = model.predict(table.drop(columns=target))
    return pd.DataFrame(
        {
            "error": found[target].to_numpy(float) - table[target].to_numpy(),
            "half": (found[f"{target}_high"] - found[f"{target}_low"]).to_numpy(float) / 2,
            "ok": found["status"].to_numpy() == "ok",
        }
    )


def figures(parts, baseline):
    scans = pd.concat(parts)
    ok, rmsep = scans[scans.ok], rms(scans.error)
    inside = np.mean(ok.error.abs() <= ok.half)
    return rmsep / baseline, scans.ok.mean(), inside, ok.half.median() / rmsep


def after_adjusting(model, year, target, rows):
    """Return how the year's other scans fare, in the order of the table."""
    rest = year.drop(index=year.index[rows])
    return scored(nirmill.adjust(model, year.iloc[rows]), rest, target)


def tasks(data):
    """Yield each crop, target and table, with tuned PLS's error before and after its bias."""
    for crop, target, *baselines in pd.read_csv(data / "harvests.csv").to_numpy():
        table = pd.read_csv(data / f"{crop}.csv", dtype={"sample": str}).dropna(subset=target)
        yield crop, target, table, *baselines


def years_of(table, target, method, stem):
    """Yield each year with ten samples, after a model that has learnt all the others."""
    for name, year in table.groupby("year"):
        path = Path(f"{stem}-{target}-{method}-{name}.onnx")
        if len(year) >= LAB_VALUES:
            if not path.exists():
                trained = nirmill.train(table[table.year != name], targets=[target], method=method)
                path.write_bytes(trained.content)
            yield nirmill.load(path), year


def one_task(table, target, method, stem):
    unseen, adjusted, picked, drawn = [], [], [], []
    for model, year in years_of(table, target, method, stem):
        unseen.append(scored(model, year, target))
        if len(year) < LAB_VALUES + 6:
            continue
        draws = [np.random.default_rng(it).permutation(len(year)) for it in range(RANDOM_DRAWS)]
        results = [after_adjusting(model, year, target, rows[:LAB_VALUES]) for rows in draws]
        adjusted += results[:DRAWS]
        drawn += results
        picks = nirmill.select(model, year.drop(columns=target), count=LAB_VALUES, random=0)
        rows = np.flatnonzero(year["sample"].isin(picks.samples))
        picked.append(after_adjusting(model, year, target, rows))
    return unseen, adjusted, rms(pd.concat(picked).error) / rms(pd.concat(drawn).error)


def wrong_crop(data, method, models):
    """Give barley to the wheat models, as scans of the year that each has never seen."""
    wheat, barley = (pd.read_csv(data / f"{it}.csv").copy() for it in ("wheat", "barley"))
    wheat = wheat.assign(instrument="A")
    for model, year in years_of(wheat, "protein", method, models / "named-wheat"):
        ten = year.sample(LAB_VALUES, random_state=0)
        ways = [
            (model, "A"),
            (nirmill.adjust(model, ten), "A"),
            (nirmill.transfer(model, ten.assign(instrument="B")), "B"),
        ]
        loads = barley.assign(year=year.year.iloc[0])
        shares = (scored(it, loads.assign(instrument=on), "protein").ok.mean() for it, on in ways)
        show(
            f"barley ok as wheat of {year.year.iloc[0]}: plain, adjusted, transferred by lab",
            ", ".join(f"{it:.0%}" for it in shares),
            "0%",
        )


def show_means(title, rows, targets):
    ratio, ok, inside, width = np.transpose(rows)
    show(f"{title}: RMSEP over tuned PLS", f"{np.exp(np.log(ratio).mean()):.3f}", targets[0])
    show("  scans ok", f"{ok.mean():.1%}", targets[1])
    show("  of those, inside; least", f"{inside.mean():.1%}, {inside.min():.1%}", targets[2])
    show("  median half width over RMSEP", f"{width.mean():.2f}", targets[3])


def main(data, method, models):
    before, after, gains = [], [], []
    for name, target, table, pls, adjusted_pls in tasks(data):
        unseen, adjusted, gain = one_task(table, target, method, models / name)
        before.append(figures(unseen, pls))
        after.append(figures(adjusted, adjusted_pls))
        gains.append(gain)
        both = ("{:.2f} {:.0%} {:.0%} {:.2f}".format(*each[-1]) for each in (before, after))
        show(
            f"{name} {target}: ratio, ok, inside, width; adjusted; select",
            "; ".join([*both, f"{gain:.2f}"]),
        )
    show_means("a year never seen", before, ("0.95", "70%", "92%, 80%", "3"))
    show_means("after ten lab values", after, ("0.80", "90%", "92%", "2.6"))
    show(
        "RMSEP with select's ten over ten at random",
        f"{np.exp(np.log(gains).mean()):.3f}",
        "under 1",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        folder, method, models = [*sys.argv[1:], *(None, "auto", scratch)[len(sys.argv) - 1 :]]
        main(Path(folder) / "harvests", method, Path(models))
        wrong_crop(Path(folder) / "harvests", method, Path(models))
