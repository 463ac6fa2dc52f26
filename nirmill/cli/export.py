"""``nirmill export``"""

from datetime import datetime
from typing import Annotated

import typer

from nirmill.cli.output import print_table
from nirmill.cli.stores import Source, open_records
from nirmill_agent.records.export import export_table, lots_table
from nirmill_agent.records.rows import Search, day_span
from nirmill_drivers.errors import InputError

Only = Annotated[str | None, typer.Option(help="Take only these results.")]
Day = Annotated[
    datetime | None, typer.Option(formats=["%Y-%m-%d"], help="A local date, itself included.")
]


def export(
    source: Source,
    spectra: Annotated[
        bool, typer.Option("--spectra", help="Add the absorbance, for train --lab and select.")
    ] = False,
    lots: Annotated[bool, typer.Option("--lots", help="Print lots, not single scans.")] = False,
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
    since, until = day_span(*days)
    search = Search(site, station, product, sample, since=since, until=until, match="exact")
    if lots and spectra:
        raise InputError(
            "lots_have_no_spectra",
            "a lot has no spectrum of its own; give either --lots or --spectra",
        )
    with open_records(source) as records:
        table = lots_table(records, search) if lots else export_table(records, search, spectra)
        print_table(*table)
