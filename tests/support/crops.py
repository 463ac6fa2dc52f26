"""Made-up harvests, each with its own bias and bran."""

from dataclasses import replace

import numpy as np

from nirmill_drivers.formats import join
from tests.support.models import AXIS_NM, lab, mixtures, with_columns

BRAN = np.exp(-(((AXIS_NM - 1530) / 30) ** 2))


def crop(year, n, seed, bias=0.0, bran=0.0):
    """Made-up scans. ``bias`` is the lab's; ``bran`` absorbs beside the protein band."""
    scans = mixtures(n, seed, prefix=f"{year}-{seed}-", lab_noise=0.15)
    amounts = np.random.default_rng([seed, 1]).normal(bran, bran / 3, (n, 1))
    scans = replace(scans, values=scans.values + amounts * BRAN)
    return with_columns(scans, year=[year] * n, protein=lab(scans, "protein") + bias)


OLD = join([crop(2020, 35, 1), crop(2021, 35, 2), crop(2019, 6, 3)])
CHECKS, REST = crop(2022, 12, 4, -0.3, 0.02), crop(2022, 200, 5, -0.3, 0.02)


def read(model, scans, target="protein"):
    """Return the errors, the half widths and which scans are ok."""
    table = model.predict(scans)
    half = (table[f"{target}_high"] - table[f"{target}_low"]).to_numpy(float) / 2
    return table[target].to_numpy(float) - lab(scans, target), half, table["status"] == "ok"


def as_year(scans, year):
    return with_columns(scans, year=[year] * len(scans))
