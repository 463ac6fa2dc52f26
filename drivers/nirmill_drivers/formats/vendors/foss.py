"""Files of FOSS WinISI and ISIscan. Both hold log(1/R) or log(1/T) against nm."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import is_number, tidy
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.vendors import lab_cells
from nirmill_drivers.spectra import AxisUnit, Quantity

# WinISI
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

# ISIscan
_SETTING = re.compile(r"#([A-Z_]+)n?\d*=(.*)")


def read_winisi(source: Source) -> Iterator[Block]:
    """Read a ``.nir`` or ``.cal`` file: a header, one record for each scan, then an index."""
    header = np.frombuffer(source.data, _HEADER, 1)[0]
    points, count = int(header["points"]), int(header["scans"]) + int(header["deleted_scans"])
    source.check_size(count, points)
    records = np.frombuffer(source.data, _record(points), count, _HEADER.itemsize)
    records = records[records["is_deleted"] == 0]
    if len(records) != header["scans"]:
        raise ValueError(f"it should hold {header['scans']} scans, not {len(records)}")
    axis, unit = _winisi_axis(header, points)
    columns: dict[str, Sequence[str]] = {
        name: lab_cells(records["lab"][:, at].tolist(), _FLOAT_DIGITS)
        for at, name in enumerate(map(_text, header["names"][: header["constituents"]]))
        if name
    }
    serial = _text(header["serial"])
    described = {
        "instrument": [serial if serial.strip("0") else ""] * len(records),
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


def _winisi_axis(header: np.void, points: int) -> tuple[Floats, AxisUnit | None]:
    """Return wavelengths, or channel numbers for a filter instrument, which has no even axis."""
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


def read_isiscan(source: Source) -> Iterator[Block]:
    """Read the text that ISIscan exports: ``#NAME=value`` lines, then many lines for each scan."""
    settings: dict[str, list[str]] = defaultdict(list)
    lines: list[list[str]] = []
    for line in source.lines():
        if not lines and (setting := _SETTING.match(line)):
            settings[setting[1]].append(tidy(setting[2]))
        elif cells := line.strip("\x1a").split():
            lines.append(cells)
    points = int(settings["NX_VARIABLES"][0])
    names = settings["YNAME"]
    if [str(len(names))] != (settings["NY_VARIABLES"] or ["0"]):
        raise ValueError("its constituents are not all named")
    source.check_size(1, points)
    axis = _isiscan_axis(settings, points)
    has_ids = settings["SAMPLE_NUMBERS_PRESENT"] != ["N"]
    scans = list(_scans(lines, points + len(names), has_ids))
    source.check_size(len(scans), points)
    values = np.array([numbers for _, numbers in scans]).reshape(-1, points + len(names))
    columns = {name: lab_cells(values[:, points + at].tolist()) for at, name in enumerate(names)}
    samples = source.sample_ids([sample for sample, _ in scans])
    yield Block(values[:, :points], axis, samples, AxisUnit.NM, Quantity.ABSORBANCE, columns)


def _isiscan_axis(settings: dict[str, list[str]], points: int) -> Floats:
    keys = ("FIRST_WAVELENGTH", "LAST_WAVELENGTH", "WAVELENGTH_INCREMENT")
    segments = [
        (first, last, round((last - first) / step) + 1)
        for first, last, step in zip(
            *(_numbers(settings[key]).tolist() for key in keys), strict=True
        )
    ]
    if sum(abs(count) for *_, count in segments) != points:
        raise ValueError(f"its wavelengths do not add up to {points} points")
    return np.concatenate([np.linspace(*segment) for segment in segments])


def _scans(lines: list[list[str]], size: int, has_ids: bool) -> Iterator[tuple[str, Floats]]:
    """Yield each id and scan. A scan that does not end with a line has lost or gained a number."""
    sample, numbers = "", list[str]()
    for cells in lines:
        if has_ids and not numbers:
            # An id may hold spaces and digits, but the values all have decimals.
            start = len(cells)
            while start > 1 and is_number(cells[start - 1]) and not cells[start - 1].isdigit():
                start -= 1
            if start == len(cells) and not sample:
                sample = tidy(" ".join(cells))
                continue
            if not sample:
                sample, cells = tidy(" ".join(cells[:start])), cells[start:]
        numbers += cells
        if len(numbers) > size:
            break
        if len(numbers) == size:
            yield sample, _numbers(numbers)
            sample, numbers = "", []
    if numbers or sample:
        raise ValueError(f"the scan {sample[:40]!r} does not have {size} numbers")


def _numbers(cells: Sequence[str]) -> Floats:
    return np.array([cell.replace(",", ".") for cell in cells], dtype=np.float64)
