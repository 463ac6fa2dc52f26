"""``nirmill convert``"""

import sys

from nirmill.cli.options import Data, Keywords, with_reading
from nirmill_agent.csv_table import write_csv
from nirmill_drivers.audience import note
from nirmill_drivers.formats import Hints, join, read_each
from nirmill_drivers.formats.writing import spectra_rows
from nirmill_drivers.spectra import Quantity


@with_reading
def convert(data: Data, reading: Keywords) -> None:
    """Print spectra as CSV: sample, the other columns, then absorbance under ascending nm."""
    hints = Hints(**reading)
    parts = read_each(data, hints)
    spectra = join(parts)
    converted = sorted({part.quantity for part in parts} - {Quantity.ABSORBANCE})
    if converted:
        note(f"Converted {' and '.join(converted)} to absorbance.")
    if len({len(part.axis) for part in (spectra, *parts)}) > 1:
        low, high = spectra.wavelengths_nm[[0, -1]]
        note(f"The axes differ: resampled to the first one, within {low:.6g}-{high:.6g} nm.")
    write_csv(sys.stdout, *spectra_rows(spectra, state_quantity=bool(converted or hints.quantity)))
