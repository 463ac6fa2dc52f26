"""WinISI ``.nir`` and ``.cal`` files: a header, one record for each scan, then an index."""

from collections.abc import Iterator, Sequence
from datetime import date

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import tidy
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.vendors.lab_values import lab_cells
from nirmill_drivers.spectra import AxisUnit, Quantity

_MOST_SEGMENTS, _MOST_CONSTITUENTS = 7, 32
_HEADER = np.dtype(
    [
        ("kind", "<u2"),
        ("scans", "<u2"),
        ("deleted_scans", "<u2"),
        ("points", "<u2"),
        ("constituents", "<u2"),
        ("", "V120"),
        ("model", "S21"),
        ("serial", "S9"),
        ("segments", "<u2"),
        ("segment_points", "<u2", 20),
        ("spacing", "<u2"),
        ("starts_nm", "<f4", _MOST_SEGMENTS),
        ("steps_nm", "<f4", _MOST_SEGMENTS),
        ("", "V124"),
        ("names", "S16", _MOST_CONSTITUENTS),
    ]
)
_EVEN_SPACING = 1
# The values of a scan are padded to a multiple of this many.
_PADDING = 32
_FLOAT_DIGITS = 7


def read(source: Source) -> Iterator[Block]:
    with source.parsing("WinISI"), np.errstate(all="ignore"):
        header = np.frombuffer(source.data, _HEADER, 1)[0]
        points, count = int(header["points"]), int(header["scans"]) + int(header["deleted_scans"])
        source.check_size(count, points)
        records = np.frombuffer(source.data, _record(points), count, _HEADER.itemsize)
        records = records[records["is_deleted"] == 0]
        if len(records) != header["scans"]:
            raise ValueError(f"it should hold {header['scans']} scans, not {len(records)}")
        axis, unit = _axis(header, points)
        columns: dict[str, Sequence[str]] = {
            name: lab_cells(records["lab"][:, at].tolist(), _FLOAT_DIGITS)
            for at, name in enumerate(map(_text, header["names"][: header["constituents"]]))
            if name
        }
        described = {
            "instrument": [_text(header["serial"]).strip("0") and _text(header["serial"])]
            * len(records),
            "date": [_day(packed) for packed in records["day"].tolist()],
            "product code": [str(code or "") for code in records["product"].tolist()],
            **{f"text {at + 1}": list(map(_text, records["texts"][:, at])) for at in range(3)},
        }
        values = records["values"][:, :points].astype(np.float64)
    columns |= {name: cells for name, cells in described.items() if any(cells)}
    samples = source.sample_ids(list(map(_text, records["sample"])))
    yield Block(values, axis, samples, unit, Quantity.ABSORBANCE, columns)


def _record(points: int) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("sample", "S13"),
            ("position", "<u2"),
            ("is_deleted", "u1"),
            ("day", "<u2"),
            ("product", "<u2"),
            ("client", "S9"),
            ("texts", "S50", 3),
            ("", "V77"),
            ("values", "<f4", (points + -points % _PADDING,)),
            ("lab", "<f4", _MOST_CONSTITUENTS),
        ]
    )


def _axis(header: np.void, points: int) -> tuple[Floats, AxisUnit | None]:
    """Filter instruments have no even axis; their points are numbered."""
    if header["spacing"] != _EVEN_SPACING:
        return np.arange(1.0, points + 1), None
    sizes = header["segment_points"][: header["segments"]]
    if sizes.sum() != points or len(sizes) > _MOST_SEGMENTS:
        raise ValueError(f"its segments hold {sizes.sum()} points, not {points}")
    segments = zip(header["starts_nm"].tolist(), header["steps_nm"].tolist(), sizes, strict=False)
    axis = np.concatenate([start + step * np.arange(size) for start, step, size in segments])
    return axis, AxisUnit.NM


def _text(field: bytes) -> str:
    return tidy(field.partition(b"\0")[0].decode("cp1252", errors="backslashreplace"))


def _day(packed: int) -> str:
    """Read a date as DOS packs it: years since 1980, month and day in 7, 4 and 5 bits."""
    try:
        return date(1980 + (packed >> 9), packed >> 5 & 15, packed & 31).isoformat()
    except ValueError:
        return ""
