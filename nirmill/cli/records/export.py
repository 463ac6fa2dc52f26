from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.output import print_table
from nirmill_agent.records.export import Selection, export_table
from nirmill_agent.records.tables import reading

DataFolder = Annotated[
    Path, typer.Argument(metavar="DIR", help="The data folder of a station or a hub.")
]
Only = Annotated[str | None, typer.Option(help="Take only these results.")]
Day = Annotated[
    datetime | None, typer.Option(formats=["%Y-%m-%d"], help="A local date, itself included.")
]


def export(
    folder: DataFolder,
    spectra: Annotated[
        bool, typer.Option("--spectra", help="Add the absorbance, for train --lab and select.")
    ] = False,
    site: Only = None,
    station: Only = None,
    product: Only = None,
    sample: Only = None,
    since: Day = None,
    until: Day = None,
) -> None:
    """Print the results of a station or a hub, which may be running.

    Predictions are in columns named <target>_nir, so they never count as lab values.
    """
    days = [moment.date() if moment else None for moment in (since, until)]
    with reading(folder) as database:
        selection = Selection(site, station, sample, product, *days)
        print_table(*export_table(database, selection, spectra))
