"""The ``.dat`` files of the NIRscan programs: a scan, then its white reference."""

from collections.abc import Iterator

import numpy as np

from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.vendors.nirscan.exports import fault_of
from nirmill_drivers.formats.vendors.nirscan.tpl import (
    SCAN_FILE_BYTES,
    Scan,
    TplError,
    parse_scan,
    text,
)
from nirmill_drivers.spectra import AxisUnit, Quantity


def read(source: Source) -> Iterator[Block]:
    try:
        sample = parse_scan(source.data[:SCAN_FILE_BYTES])
        wavelengths_nm, intensities = sample.decode()
        if len(source.data) <= SCAN_FILE_BYTES:
            raise TplError(
                "no_white_reference", "it holds a scan but no white reference; use the CSV export"
            )
        white = parse_scan(source.data[SCAN_FILE_BYTES:])
        if _layout(white) != _layout(sample):
            raise TplError(
                "reference_of_other_configuration",
                "its white reference was taken with another configuration; "
                "take a new reference, or use the CSV export",
            )
        reference = white.decode()[1] / white.header.gain
        if len(reference) != len(intensities):
            raise TplError(
                "reference_of_other_axis",
                "its white reference has other wavelengths; take a new reference",
            )
    except TplError as error:
        raise source.error(error) from None
    with np.errstate(divide="ignore", invalid="ignore"):
        absorbance = np.log10(reference) - np.log10(intensities / sample.header.gain)
    if sample.is_clipped or white.is_clipped:
        absorbance[:] = np.nan
    yield Block(
        absorbance[None],
        wavelengths_nm,
        source.sample_ids([""]),
        AxisUnit.NM,
        Quantity.ABSORBANCE,
        {"instrument": [text(sample.header.serial)]},
        fault=fault_of(source.path),
    )


def _layout(scan: Scan) -> list[tuple[int, ...]]:
    return [section._replace(exposure_code=0) for section in scan.configuration.sections]
