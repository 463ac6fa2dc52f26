"""Lays spectra out as the table that the reader takes back unchanged."""

from collections.abc import Iterator

from nirmill_drivers.spectra import Quantity, Spectra


def spectra_rows(
    spectra: Spectra, *, state_quantity: bool = False
) -> tuple[list[str], Iterator[list[str | float]]]:
    """Return a header and rows: ``sample``, the other columns, absorbance under ascending nm.

    ``state_quantity`` adds a column that says "absorbance", so that no later reader has to
    infer it.
    """
    columns = dict(spectra.columns)
    for name in ("sample", "quantity") if state_quantity else ("sample",):
        if name in columns:
            columns[f"{name} (own)"] = columns.pop(name)
    if state_quantity:
        columns["quantity"] = [Quantity.ABSORBANCE.value] * len(spectra)
    header = ["sample", *columns, *(f"{nm:.12g}" for nm in spectra.wavelengths_nm)]
    scans = zip(spectra.samples, *columns.values(), spectra.absorbance(), strict=True)
    return header, ([*cells, *absorbance.tolist()] for *cells, absorbance in scans)
