"""Lays spectra out as the table that the reader takes back unchanged."""

from collections.abc import Iterator

from nirmill_drivers.spectra import Quantity, Spectra


def spectra_rows(
    spectra: Spectra, *, state_quantity: bool = False
) -> tuple[list[str], Iterator[list[str | float]]]:
    """Return a header and rows: ``sample``, the other columns, absorbance under ascending nm.

    ``state_quantity`` adds a column that keeps a model trained on reflectance from taking the
    values for that.
    """
    columns = dict(spectra.columns)
    if state_quantity:
        if "quantity" in columns:
            columns["quantity (own)"] = columns["quantity"]
        columns["quantity"] = [Quantity.ABSORBANCE.value] * len(spectra)
    header = ["sample", *columns, *(f"{nm:.12g}" for nm in spectra.wavelengths_nm)]
    scans = zip(spectra.samples, *columns.values(), spectra.absorbance(), strict=True)
    return header, ([*cells, *absorbance.tolist()] for *cells, absorbance in scans)
