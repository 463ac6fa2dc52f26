"""``nirmill simulate``"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from nirmill_agent.csv_table import write_csv
from nirmill_agent.files import replacing
from nirmill_drivers.audience import note
from nirmill_drivers.formats.writing import spectra_rows
from nirmill_drivers.simulator import MaterialName, simulate_table


def simulate(
    material: Annotated[MaterialName, typer.Argument(help="The study to imitate.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The CSV file; else standard output.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same table.")] = 0,
    samples: Annotated[
        int | None, typer.Option(min=1, max=20_000, help="Default: as many as in the study.")
    ] = None,
) -> None:
    """Write a simulated training table. It is for trying nirmill, and proves no accuracy."""
    spectra = simulate_table(MaterialName(material), seed, samples)
    if output is None:
        write_csv(sys.stdout, *spectra_rows(spectra))
        return
    with replacing(output) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, *spectra_rows(spectra))
    note(
        f"Wrote {len(spectra)} simulated scans of {len(set(spectra.samples))} samples to {output}."
    )
