"""The scans and configurations that a NIRscan serialises, on the wire and in ``.dat`` files."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.vendors.nirscan_exports import fault_of
from nirmill_drivers.problems import Problem
from nirmill_drivers.spectra import AxisUnit, Quantity

_SCAN_FILE_BYTES = 3822

_WHOLE_SCAN = "S(uc#cccccccjjvvu$(f#f#)c#vccccvc#c#vvcvvi#)"
_SLEW_SCAN = "S(uc#cccccccjjvvu$(f#f#)c#vccc)"
_WHOLE_CONFIGURATION = "S(cvc#c#vvcvv)"
_SLEW_CONFIGURATION = "S(cvc#c#vc)"
_SECTIONS = "S(ccvvvv)#"
_READINGS = "i#"

_HEADER = struct.Struct("<I20s7xhhHHI24x3d8sHBBB")
_SINGLE = struct.Struct("<B10x40sHHBHH")
_SLEW = struct.Struct("<11x40sHB")
_SECTION = struct.Struct("<BBHHHH")
_COLUMN = 0
_LAST_MIRROR_COLUMN = 853
_CLIPPED_COUNTS = 0.99 * 2**23


class Section(NamedTuple):
    kind: int
    width: int
    start_nm: int
    end_nm: int
    points: int
    exposure_code: int = 0


class Configuration(NamedTuple):
    name: str
    repeats: int
    sections: tuple[Section, ...]

    @property
    def is_column(self) -> bool:
        return all(section.kind == _COLUMN for section in self.sections)


class Header(NamedTuple):
    """Temperatures and humidity are in hundredths; c0 to c2 map mirror columns to nm."""

    version: int
    name: bytes
    system_temperature: int
    detector_temperature: int
    humidity: int
    lamp_photodiode: int
    counter: int
    c0: float
    c1: float
    c2: float
    serial: bytes
    readings: int
    first_dark: int
    dark_period: int
    gain: int


@dataclass(frozen=True, eq=False)
class Scan:
    header: Header
    configuration: Configuration
    readings: Floats

    @property
    def is_clipped(self) -> bool:
        return bool(np.abs(self.readings).max() >= _CLIPPED_COUNTS)

    def decode(self) -> tuple[Floats, Floats]:
        """Return ascending wavelengths in nm, and intensities less the dark level, as amplified."""
        header, sections = self.header, self.configuration.sections
        if not self.configuration.is_column:
            raise InputError(
                "hadamard_scan",
                "this is a Hadamard scan, which only the maker's software can decode; "
                "scan with a Column configuration, or use the maker's CSV export",
            )
        is_dark = np.zeros(len(self.readings), dtype=bool)
        is_dark[header.first_dark :: header.dark_period or len(is_dark) + 1] = True
        if not header.gain or (~is_dark).sum() != sum(section.points for section in sections):
            raise _damaged(Problem("tpl_readings", "its readings do not fit its configuration"))
        # A scan that ends before the first dark reading has none, and keeps its dark level.
        dark = np.trunc(self.readings[is_dark].mean()) if is_dark.any() else 0
        intensities = self.readings[~is_dark] - dark
        wavelengths_nm = np.concatenate([self._wavelengths_nm(section) for section in sections])
        # Sections may meet or overlap, and so measure one wavelength twice.
        axis, place, repeats = np.unique(wavelengths_nm, return_inverse=True, return_counts=True)
        return axis, np.bincount(place, intensities) / repeats

    def _wavelengths_nm(self, section: Section) -> Floats:
        first, last = self._column(section.start_nm), self._column(section.end_nm)
        steps = np.full(section.points, (last - first) / max(section.points - 1, 1))
        steps[0] = first
        # The maker's library adds the step again and again, and its rounding shows.
        columns = np.trunc(np.cumsum(steps)) - (0 if section.width % 2 else 0.5)
        with np.errstate(all="ignore"):
            nm: Floats = self.header.c0 + self.header.c1 * columns + self.header.c2 * columns**2
        if not ((nm > 500) & (nm < 3000)).all():
            raise _damaged(Problem("tpl_calibration", "its wavelength calibration is impossible"))
        return nm

    def _column(self, wavelength_nm: int) -> float:
        c0, c1, c2 = np.array([self.header.c0 - wavelength_nm, self.header.c1, self.header.c2])
        with np.errstate(all="ignore"):
            root = np.sqrt(c1 * c1 - 4 * c2 * c0)
            columns = ((-c1 + root) / (2 * c2), (-c1 - root) / (2 * c2)) if c2 else (-c0 / c1,)
        for column in columns:
            if 0 <= column <= _LAST_MIRROR_COLUMN:
                return float(column)
        raise _damaged(
            Problem(
                "tpl_mirror",
                "no mirror column sees {wavelength_nm} nm",
                wavelength_nm=wavelength_nm,
            )
        )


def parse_scan(data: bytes) -> Scan:
    shape, values, rest = _image(data, _WHOLE_SCAN, _SLEW_SCAN)
    header = Header(*_unpack(_HEADER, values))
    if shape == _WHOLE_SCAN:
        configuration = _single(values[_HEADER.size :])
        readings = values[_HEADER.size + _SINGLE.size :]
    else:
        configuration, rest = _slew(rest)
        readings = _image(rest, _READINGS)[1]
    if header.version != 1 or not 0 < header.readings <= len(readings) // 4:
        raise _damaged(
            Problem(
                "tpl_version",
                "version {version} with {readings} readings",
                version=header.version,
                readings=header.readings,
            )
        )
    counts = np.frombuffer(readings, "<i4", header.readings)
    return Scan(header, configuration, counts.astype(np.float64))


def parse_configuration(data: bytes) -> Configuration:
    shape, values, _ = _image(data, _WHOLE_CONFIGURATION, _SLEW_CONFIGURATION)
    return _single(values) if shape == _WHOLE_CONFIGURATION else _slew(data)[0]


def text(field: bytes) -> str:
    """Return a fixed-size text; what follows its NUL is leftover memory."""
    return field.partition(b"\0")[0].decode("latin-1").strip()


def _single(values: bytes) -> Configuration:
    kind, name, start_nm, end_nm, width, points, repeats = _unpack(_SINGLE, values)
    return _checked(name, repeats, [Section(kind, width, start_nm, end_nm, points)])


def _slew(data: bytes) -> tuple[Configuration, bytes]:
    _, head, rest = _image(data, _SLEW_CONFIGURATION)
    name, repeats, count = _unpack(_SLEW, head)
    _, values, rest = _image(rest, _SECTIONS)
    sections = [Section(*_unpack(_SECTION, values[at * _SECTION.size :])) for at in range(count)]
    return _checked(name, repeats, sections), rest


def _checked(name: bytes, repeats: int, sections: list[Section]) -> Configuration:
    if not sections or not all(section.points for section in sections):
        raise _damaged(Problem("tpl_no_points", "its configuration has no points"))
    return Configuration(text(name), repeats, tuple(sections))


def _image(data: bytes, *shapes: str) -> tuple[str, bytes, bytes]:
    """Return the first image's shape, which must be one of these, its values, and the rest."""
    size = int.from_bytes(data[4:8], "little")
    shape = data[8:size].partition(b"\0")[0].decode("latin-1")
    if not data.startswith(b"tpl\0") or size > len(data) or shape not in shapes:
        raise _damaged(Problem("tpl_shape", "a part is missing or of an unknown shape"))
    return shape, data[8 + len(shape) + 1 + 4 * shape.count("#") : size], data[size:]


def _unpack(layout: struct.Struct, values: bytes) -> tuple[Any, ...]:
    if len(values) < layout.size:
        raise _damaged(Problem("tpl_short", "a part is too short"))
    return layout.unpack_from(values)


def _damaged(why: str) -> InputError:
    return InputError(
        "nirscan_data_damaged", "the NIRscan data is damaged ({why}); scan again", why=why
    )


def read(source: Source) -> Iterator[Block]:
    """Read a ``.dat`` file: a scan, then its white reference."""
    try:
        sample = parse_scan(source.data[:_SCAN_FILE_BYTES])
        wavelengths_nm, intensities = sample.decode()
        if len(source.data) <= _SCAN_FILE_BYTES:
            raise InputError(
                "no_white_reference", "it holds a scan but no white reference; use the CSV export"
            )
        white = parse_scan(source.data[_SCAN_FILE_BYTES:])
        if _layout(white) != _layout(sample):
            raise InputError(
                "reference_of_other_configuration",
                "its white reference was taken with another configuration; "
                "take a new reference, or use the CSV export",
            )
        reference = white.decode()[1] / white.header.gain
        if len(reference) != len(intensities):
            raise InputError(
                "reference_of_other_axis",
                "its white reference has other wavelengths; take a new reference",
            )
    except InputError as error:
        raise source.error(error) from None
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
