"""Thermo OMNIC SPA files: a directory of blocks, of which two hold the spectrum."""

import re
import struct
from collections.abc import Iterator

import numpy as np

from nirmill_drivers.cells import tidy
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.meaning.labels import raman_error
from nirmill_drivers.formats.source import Source
from nirmill_drivers.spectra import AxisUnit, Quantity

_AXES = {1: (AxisUnit.WAVENUMBER, 1), 3: (AxisUnit.NM, 1), 4: (AxisUnit.NM, 1000)}
_QUANTITIES = {
    11: Quantity.REFLECTANCE_PERCENT,
    12: Quantity.ABSORBANCE,
    16: Quantity.TRANSMITTANCE_PERCENT,
    17: Quantity.ABSORBANCE,
    20: Quantity.KUBELKA_MUNK,
    21: Quantity.REFLECTANCE,
}
_RAMAN_SHIFT, _RAMAN_INTENSITY = 32, 31
_TITLE, _DIRECTORY_AT = slice(30, 286), 304
_HEADER_KEY, _VALUES_KEY = 2, 3
# A title with a time in it is the program's, and the file's name is then the operator's.
_AUTOMATIC_TITLE = re.compile(r"GMT|\d\d:\d\d:\d\d|\d{4}-\d\d-\d\d[ _T]\d{6}")
_SERIAL = re.compile(rb"(?i)(?:instrument|bench) serial number:[ \t]*([\w-]+)")


def read(source: Source) -> Iterator[Block]:
    blocks = list(_directory(source.data))
    headers = [block for key, block in blocks if key == _HEADER_KEY]
    spectra = [block for key, block in blocks if key == _VALUES_KEY]
    if len(headers) != 1 or len(spectra) != 1:
        raise ValueError(f"it holds {len(spectra)} spectra, not one")
    points, x_unit, y_kind, first, last = struct.unpack_from("<4xIB3xB3xff", headers[0])
    if x_unit == _RAMAN_SHIFT or y_kind == _RAMAN_INTENSITY:
        raise raman_error(source)
    if x_unit not in _AXES or y_kind not in _QUANTITIES:
        raise source.error(
            "omnic_raw_signal",
            "it holds raw signal (axis type {x_unit}, value type {y_kind}); "
            "have OMNIC save absorbance or log(1/R)",
            x_unit=x_unit,
            y_kind=y_kind,
        )
    source.check_size(1, points)
    values = np.frombuffer(spectra[0], "<f4").astype(np.float64).reshape(1, points)
    unit, scale = _AXES[x_unit]
    axis = np.linspace(first, last, points) * scale
    title = tidy(source.data[_TITLE].partition(b"\0")[0].decode("cp1252", errors="replace"))
    samples = source.sample_ids(["" if _AUTOMATIC_TITLE.search(title) else title])
    columns = {"file": [source.path.name], "title": [title]}
    if serial := _SERIAL.search(source.data):
        columns["instrument"] = [serial[1].decode()]
    yield Block(values, axis, samples, unit, _QUANTITIES[y_kind], columns, ids_from="its title")


def _directory(data: bytes) -> Iterator[tuple[int, memoryview]]:
    for at in range(_DIRECTORY_AT, _DIRECTORY_AT + 16 * 1000, 16):
        key, offset, size = struct.unpack_from("<BxII", data, at)
        if key < _HEADER_KEY:
            return
        yield key, memoryview(data)[offset : offset + size]
