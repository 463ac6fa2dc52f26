"""Reads spectra files for a model, which remembers how its training files were written."""

from collections.abc import Sequence
from pathlib import Path

from nirmill_agent.model.card import Card
from nirmill_drivers.formats import Hints, read_each
from nirmill_drivers.spectra import AxisUnit, Quantity, Spectra


def read_for(
    card: Card, paths: Sequence[Path], quantity: Quantity | None, axis: AxisUnit | None
) -> list[Spectra]:
    source = card["source"]
    return read_each(
        paths, Hints(quantity, axis, Quantity(source["quantity"]), AxisUnit(source["axis"]))
    )
