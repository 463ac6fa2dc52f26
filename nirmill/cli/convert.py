"""``nirmill convert``"""

import sys

from nirmill.cli.options import Data, Keywords, with_options
from nirmill_agent.csv_table import write_csv
from nirmill_drivers.formats import Hints, join, read_each
from nirmill_drivers.formats.writing import spectra_rows
from nirmill_drivers.spectra import Quantity


@with_options(Hints)
def convert(data: Data, options: Keywords) -> None:
    """Print spectra as CSV: sample, the other columns, then absorbance under ascending nm."""
    hints = Hints(**options)
    parts = read_each(data, hints)
    was_converted = any(part.quantity is not Quantity.ABSORBANCE for part in parts)
    spectra = join(parts)
    table = spectra_rows(spectra, state_quantity=bool(was_converted or hints.quantity))
    write_csv(sys.stdout, *table, channels=len(spectra.axis))
