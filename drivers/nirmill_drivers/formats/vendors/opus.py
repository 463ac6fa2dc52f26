"""Bruker OPUS files, through brukeropus."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from brukeropus import read_opus

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import tidy
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.meaning.labels import raman_error
from nirmill_drivers.formats.source import Source
from nirmill_drivers.spectra import AxisUnit, Quantity

# Best first. Of two blocks of one kind, the library gives the plain key to the later one.
_RESULTS = {
    "a": Quantity.ABSORBANCE,
    "logr": Quantity.ABSORBANCE,
    "r": Quantity.REFLECTANCE,
    "t": Quantity.TRANSMITTANCE,
    "km": Quantity.KUBELKA_MUNK,
}
_AXES = {"WN": (AxisUnit.WAVENUMBER, 1), "MI": (AxisUnit.NM, 1000), "NM": (AxisUnit.NM, 1)}
_MAX_BLOCKS = 1000
_PARAMETER_BITS = 0x3F0
_FLOATS = 1


def read(source: Source) -> Iterator[Block]:
    _check_directory(source.data)
    # The library takes only a path. A newer scan there must not get this one's time and id.
    file = read_opus(str(source.path))
    if source.path.read_bytes() != source.data:
        raise source.error("file_changed", "the file changed while it was read; read it again")
    data, values, quantity = _result(source, file)
    if data.dxu not in _AXES or data.dpf != _FLOATS or len(data.x) != values.shape[1]:
        raise ValueError(f"axis in {data.dxu}, number format {data.dpf}")
    unit, scale = _AXES[data.dxu]
    scans = len(values)
    source.check_size(*values.shape)
    instrument = tidy(str(file.srn or file.ins or ""))
    samples = source.sample_ids([tidy(str(file.snm or ""))] * scans)
    columns = {"instrument": [instrument] * scans, "file": [source.path.name] * scans}
    yield Block(values, data.x * scale, samples, unit, quantity, columns)


def _result(source: Source, file: Any) -> tuple[Any, Floats, Quantity]:
    keys = file.all_data_keys
    for name, quantity in _RESULTS.items():
        # The second is the compact form.
        for key in (name, f"{name}_c"):
            if key in keys:
                data = getattr(file, key)
                return data, np.atleast_2d(data.y).astype(np.float64), quantity
    if any(key.startswith("ra") for key in keys):
        raise raman_error(source)
    if "sm" in keys and "rf" in keys:
        order = np.argsort(file.rf.x)
        white = np.interp(file.sm.x, file.rf.x[order], file.rf.y[order], np.nan, np.nan)
        return file.sm, np.atleast_2d(file.sm.y / white), Quantity.REFLECTANCE
    raise source.error(
        "opus_without_result", "it holds no result spectrum; have OPUS save the absorbance block"
    )


def _check_directory(data: bytes) -> None:
    """Refuse what the library mishandles: it skips cut blocks, and loops on a negative length."""
    start, capacity = struct.unpack_from("<II", data, 12)
    if capacity > _MAX_BLOCKS or start + 12 * capacity > len(data):
        raise ValueError("its directory does not fit in it")
    for kind, words, offset in struct.iter_unpack("<III", data[start : start + 12 * capacity]):
        if not offset:
            break
        if offset + 4 * words > len(data):
            raise ValueError("a block runs past its end")
        if kind & _PARAMETER_BITS or kind >> 19 & 7 == 1:
            _check_parameters(data[offset : offset + 4 * words])


def _check_parameters(block: bytes) -> None:
    at = 0
    while at + 8 <= len(block) and not block.startswith(b"END", at):
        (words,) = struct.unpack_from("<h", block, at + 6)
        if words < 0:
            raise ValueError("a parameter has a negative length")
        at += 8 + 2 * words
