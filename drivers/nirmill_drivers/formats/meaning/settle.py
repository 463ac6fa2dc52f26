"""Turns a reader's block into `Spectra`, and says in one line what was concluded."""

import numpy as np

from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.hints import Hints
from nirmill_drivers.formats.meaning.axis import settle_axis
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.meaning.quantity import settle_quantity
from nirmill_drivers.problems import Problem
from nirmill_drivers.spectra import AxisUnit, Spectra


def settle(block: Block, hints: Hints, origin: str) -> tuple[Spectra, str]:
    """Give a block its axis and quantity, or raise `InputError` with the option that would."""
    if block.axis.size < 2 or not len(block.samples):
        raise InputError(
            "no_spectra", "{origin}: there are no spectra in it; export it again", origin=origin
        )
    try:
        block, unit = settle_axis(block, hints)
        with np.errstate(all="ignore"):
            wavelengths_nm = block.axis if unit is AxisUnit.NM else 1e7 / block.axis
        quantity, reason = settle_quantity(block, wavelengths_nm, hints)
    except InputError as error:
        raise InputError(Problem.at(origin, error)) from None
    block = block.remark(f"{quantity} ({reason})")
    values = block.values
    if block.fault:
        block, values = block.remark(f"invalid, since {block.fault}"), np.full_like(values, np.nan)
    spectra = Spectra(values, block.axis, block.samples, unit, quantity, block.columns, origin)
    return spectra, "; ".join(block.remarks)
