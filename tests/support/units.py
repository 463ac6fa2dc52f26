"""Made-up instruments, which all scan the made-up harvests."""

from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline

from tests.support.models import AXIS_NM, with_columns

PROTEIN_BAND = np.exp(-(((AXIS_NM - 1500) / 45) ** 2)) / 100


def on(name, scans, high=0.0, noise=0.0, shift_nm=0.0, gain=1.0, axis_nm=AXIS_NM):
    """The same samples on an instrument that reads ``high`` in protein, give or take ``noise``."""
    rng = np.random.default_rng([*name.encode(), *scans.samples[0].encode()])
    extra = rng.normal(high, noise, (len(scans), 1)) * PROTEIN_BAND
    values = CubicSpline(AXIS_NM, scans.values + extra, axis=1)(axis_nm + shift_nm) * gain
    values += rng.normal(0, 5e-5, values.shape)
    return with_columns(replace(scans, values=values, axis=axis_nm), instrument=[name] * len(scans))


def far_off(name, scans):
    """Another axis, a wavelength error, another gain and a bent baseline."""
    axis = np.linspace(940, 1660, 110)
    moved = on(name, scans, shift_nm=3, gain=1.1, axis_nm=axis)
    return replace(moved, values=moved.values + 0.05 * np.sin(axis / 90))


def unnamed(scans):
    return replace(scans, columns={k: v for k, v in scans.columns.items() if k != "instrument"})
