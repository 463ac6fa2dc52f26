"""What a format's reader hands over."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import NamedTuple

from nirmill_drivers.arrays import Floats
from nirmill_drivers.spectra import AxisUnit, Quantity


class Clue(NamedTuple):
    """A quantity that some text in the file names. ``place`` says where, as in "its header"."""

    quantity: Quantity
    place: str


def clue(quantity: Quantity | None, place: str) -> Clue | None:
    return Clue(quantity, place) if quantity else None


@dataclass(frozen=True, eq=False)
class Block:
    """Scans on one axis, as a reader found them.

    Attributes
    ----------
    values : (scans, channels)
    axis : (channels,); channel numbers will do, and the user is then asked for the range
    unit, quantity : from the format's own fields; None where it is silent
    ids_from : where the file has its ids, for the line that the user sees
    label : text that says what the values are
    mention : text that may mean no more than how they were measured, such as a sheet's name
    remarks : what the reader inferred or left out, for the same line
    fault : why the instrument itself rejected these scans; they become invalid
    """

    values: Floats
    axis: Floats
    samples: Sequence[str]
    unit: AxisUnit | None = None
    quantity: Quantity | None = None
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    _: KW_ONLY
    ids_from: str = "its sample names"
    label: Clue | None = None
    mention: Clue | None = None
    remarks: tuple[str, ...] = ()
    fault: str = ""

    def remark(self, text: str) -> "Block":
        return replace(self, remarks=(*self.remarks, text))

    def take(self, rows: Sequence[int]) -> "Block":
        return replace(
            self,
            values=self.values[list(rows)],
            samples=[self.samples[row] for row in rows],
            columns={name: [cells[row] for row in rows] for name, cells in self.columns.items()},
        )


def some_scans(values: Floats) -> Floats:
    """Return up to 200 scans from all over a file, which is enough to judge it by."""
    return values[:: len(values) // 200 + 1]


def few(names: Sequence[str]) -> str:
    """List the first few of some names, each once."""
    distinct = [repr(name[:40]) for name in dict.fromkeys(names)]
    return ", ".join(distinct[:4]) + (f" and {len(distinct) - 4} more" if distinct[4:] else "")
