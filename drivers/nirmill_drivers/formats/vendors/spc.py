"""Galactic GRAMS SPC files, through spc-io."""

import io
import logging
import struct
from collections.abc import Iterator

import numpy as np
from spc_io.low_level.spc_raw import SpcRaw

from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.meaning.labels import quantity_named, raman_error, unit_named
from nirmill_drivers.formats.source import Source
from nirmill_drivers.spectra import AxisUnit, Quantity

_AXES: dict[int, tuple[AxisUnit | None, float]] = {
    0: (None, 1),
    1: (AxisUnit.WAVENUMBER, 1),
    2: (AxisUnit.NM, 1000),
    3: (AxisUnit.NM, 1),
}
_QUANTITIES = {
    0: None,
    2: Quantity.ABSORBANCE,
    3: Quantity.KUBELKA_MUNK,
    10: Quantity.ABSORBANCE,
    11: Quantity.REFLECTANCE_PERCENT,
    128: Quantity.TRANSMITTANCE,
    129: Quantity.REFLECTANCE,
}
_RAMAN_SHIFT, _RAMAN_EXPERIMENT = 13, 11
_MANY, _ANY_ORDER, _OWN_LABELS, _OWN_AXES = 0x04, 0x08, 0x20, 0x40
_NEW_FORMAT = 0x4B
_COUNT_AT, _LABELS, _LOG_AT = 24, slice(218, 248), 248

# It warns of the log block that is left unread.
logging.getLogger("spc_io").setLevel(logging.ERROR)


def read(source: Source) -> Iterator[Block]:
    flags, version, _, exponent, points, first, last, count = struct.unpack_from(
        "<BBBbIddI", source.data
    )
    if version != _NEW_FORMAT:
        raise source.error(
            "spc_old", "this is SPC in its old or big-endian form; save it as new SPC"
        )
    unit, scale, quantity = _meaning(source)
    count = count if flags & _MANY else 1
    source.check_size(count, 1 if flags & _OWN_AXES else points)
    # The library fails on log blocks and on scan times, neither of which is needed.
    data = bytearray(source.data)
    data[0] &= ~_ANY_ORDER
    struct.pack_into("<I", data, _COUNT_AT, count)
    struct.pack_into("<I", data, _LOG_AT, 0)
    file = SpcRaw.from_bytes_io(io.BytesIO(data))
    if not flags & _MANY:
        # In a file with one scan, only the main header's exponent counts.
        file.subs[0].header.subexp = exponent
    scans = [np.asarray(scan.yarray, dtype=np.float64) for scan in file.subs]
    samples = source.sample_ids([""] * count)
    if flags & _OWN_AXES:
        for scan, values, sample in zip(file.subs, scans, samples, strict=True):
            axis = np.asarray(scan.xarray, dtype=np.float64)
            yield Block(values[None], axis * scale, [sample], unit, quantity)
        return
    axis = np.linspace(first, last, points) if file.xarray is None else file.xarray
    yield Block(np.array(scans), np.asarray(axis, np.float64) * scale, samples, unit, quantity)


def _meaning(source: Source) -> tuple[AxisUnit | None, float, Quantity | None]:
    """Return the axis's unit, the factor that brings it to that unit, and the quantity."""
    flags, _, experiment = source.data[:3]
    x_type, y_type = source.data[28:30]
    labels = source.data[_LABELS].decode("latin-1") if flags & _OWN_LABELS else ""
    x_label, y_label = (labels + "\0").split("\0")[:2]
    if x_type == _RAMAN_SHIFT or experiment == _RAMAN_EXPERIMENT or "raman" in labels.lower():
        raise raman_error(source)
    if x_type not in _AXES or y_type not in _QUANTITIES:
        raise source.error(
            "spc_raw_signal",
            "it holds raw signal or no optical spectrum (axis type {x_type}, value type "
            "{y_type}); export absorbance against nm or cm-1",
            x_type=x_type,
            y_type=y_type,
        )
    unit, scale = unit_named(x_label) if unit_named(x_label)[0] else _AXES[x_type]
    return unit, scale, quantity_named(y_label) or _QUANTITIES[y_type]
