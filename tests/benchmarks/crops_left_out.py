"""Sets the priors of a new harvest on three crops, and judges them on the fourth.

Run as: python -m tests.benchmarks.crops_left_out DATA_FOLDER [MODEL_FOLDER]

The room for a hard year is the least at which every year of the other crops holds 90% of its ok
scans. The update's prior is the candidate with the least error on the other crops.
"""

import sys
import tempfile
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from nirmill_training.maintenance.adjustment import conditioning
from nirmill_training.validation.error_model import HARD_YEAR_ROOM, Shift
from tests.benchmarks.harvests import DRAWS, LAB_VALUES, after_adjusting, scored, tasks, years_of
from tests.benchmarks.real_data import rms, show

HELD = 0.9
PRIORS = [Shift(*it) for it in product((0.3, 1.2, 5), [2.0], (0.05, 0.2, 0.8))]


def needed_room(model, year, target):
    """Return, for each ok scan, the factor on the prior's width that would just cover it."""
    scans = scored(model, year, target).query("ok")
    return (scans.error.abs() / scans.half).to_numpy() * np.sqrt(HARD_YEAR_ROOM)


def adjusted_error(years, target, prior):
    with patch.object(conditioning, "_NEW", prior):
        scans = [
            after_adjusting(model, year, target, rows[:LAB_VALUES])
            for model, year in years
            if len(year) >= LAB_VALUES + 6
            for rows in (np.random.default_rng(it).permutation(len(year)) for it in range(DRAWS))
        ]
    return rms(pd.concat(scans).error)


def main(data, models):
    rooms, ratios = {}, {}
    for crop, target, table, _, pls in tasks(data):
        years = list(years_of(table, target, "auto", models / crop))
        rooms[crop, target] = [needed_room(model, year, target) for model, year in years]
        ratios[crop, target] = [adjusted_error(years, target, it) / pls for it in PRIORS]
    inside, errors = [], []
    for crop, target in rooms:
        others = [task for task in rooms if task[0] != crop]
        judged = (year for task in others for year in rooms[task] if len(year) >= LAB_VALUES)
        room = max(np.quantile(year, HELD) for year in judged)
        best = np.log([ratios[task] for task in others]).mean(axis=0).argmin()
        inside.append(np.mean(np.concatenate(rooms[crop, target]) <= room))
        errors.append(ratios[crop, target][best])
        found = f"{room:.2f} {inside[-1]:.0%}; {errors[-1]:.2f}"
        show(f"{crop} {target}: room, inside; error with {tuple(PRIORS[best])}", found)
    show("a new harvest: inside; least", f"{np.mean(inside):.1%}, {min(inside):.1%}", "93%, 88%")
    show("after ten lab values, over tuned PLS", f"{np.exp(np.log(errors).mean()):.3f}", "0.82")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        main(Path(sys.argv[1]) / "harvests", Path([*sys.argv[2:], scratch][0]))
