"""Records as a store gives them: with a checksum that is verified whenever one is opened."""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, cast

import msgspec
import numpy as np

from nirmill_agent.protocol.results import Result, Spectrum
from nirmill_agent.protocol.wire import MessageError, Stream
from nirmill_agent.records.rows import Row, Search
from nirmill_drivers.arrays import Floats
from nirmill_drivers.errors import NirmillError

#: The ``axis``, ``scans`` and ``scans_checksum`` of a `Sealed`.
SealedSpectrum = tuple[bytes, bytes, int]


class DamagedRecordError(NirmillError):
    """What was read is not what was stored."""


def label(site: str, station: str, journal: str, stream: Stream, number: int | None) -> str:
    return f"{stream[:-1]} {number} of {site}/{station}, journal {journal}"


def verified(text: object, checksum: int | None, name: object) -> str:
    """Return stored text. Its CRC-32 is None only where format 1 kept none."""
    if checksum not in (None, zlib.crc32(str(text).encode())):
        raise DamagedRecordError("record_damaged", "{name} fails its checksum", name=name)
    return str(text)


class Sealed(NamedTuple):
    """A row of results, events or lots; where that was asked for, with its spectrum.

    ``axis`` and ``scans`` are little-endian float64: the wavelengths, and the absorbance followed
    by each repeat.
    """

    stream: Stream
    id: int
    site: str
    station: str
    journal: str
    number: int | None
    time: str
    message: str
    amendments: str
    checksum: int | None
    axis: bytes | None = None
    scans: bytes | None = None
    scans_checksum: int | None = None

    def __str__(self) -> str:
        return label(self.site, self.station, self.journal, self.stream, self.number)

    def open(self) -> Row:
        """Return the record, or raise `DamagedRecordError`."""
        verified(f"{self.message}{self.amendments}", self.checksum, self)
        try:
            amendments = msgspec.json.decode(self.amendments) if self.amendments else ()
            return Row(self.id, msgspec.json.decode(self.message), *amendments)
        except (msgspec.DecodeError, TypeError):
            raise DamagedRecordError(
                "record_not_json", "{self} is no longer JSON", self=self
            ) from None

    def arrays(self) -> tuple[Floats, Floats]:
        """Return the wavelengths and the scans in rows, or raise `DamagedRecordError`."""
        axis, scans = self.axis or b"", self.scans or b""
        with suppress(TypeError, ValueError):
            if self.scans_checksum in (None, zlib.crc32(scans, zlib.crc32(axis))):
                nm = np.frombuffer(axis, "<f8")
                return nm, np.frombuffer(scans, "<f8").reshape(-1 if axis else 1, len(nm))
        raise DamagedRecordError(
            "spectrum_damaged", "the spectrum of {self} fails its checksum", self=self
        )

    def spectrum(self, result: Result) -> Spectrum:
        """Return the spectrum as it was sent, with NaN for null; an empty one if none is stored."""
        axis, scans = self.arrays()
        absorbance, *repeats = scans.tolist()
        stated: Any = result
        place = {name: stated[name] for name in ("site", "station", "journal", "seq", "time")}
        scan = {"replayed": False, "wavelengths_nm": axis.tolist(), "absorbance": absorbance}
        return cast(Spectrum, place | scan | ({"repeats": repeats} if repeats else {}))

    def if_sound(self) -> Row | None:
        """Return the record, unless it or its spectrum is damaged."""
        with suppress(DamagedRecordError):
            self.arrays()
            return self.open()
        return None


#: The columns of a store that give the fields of a `Sealed`, after its stream.
SEALED_COLUMNS = Sealed._fields[1:10]


def seal_spectrum(spectrum: Spectrum) -> SealedSpectrum:
    axis = np.array(spectrum["wavelengths_nm"], dtype="<f8")
    scans = [spectrum["absorbance"], *spectrum.get("repeats", [])]
    if any(len(scan) != len(axis) for scan in scans) or (axis[1:] <= axis[:-1]).any():
        raise MessageError(
            "malformed_spectrum",
            "malformed spectrum: it needs one value for each ascending wavelength",
        )
    packed = axis.tobytes(), np.array(scans, dtype="<f8").tobytes()
    return *packed, zlib.crc32(b"".join(packed))


class Records(Protocol):
    """What export and trace need of a store: one unchanging view of it."""

    def __call__(self, stream: Stream, search: Search, spectra: bool = False) -> Iterable[Sealed]:
        """Give the matches by station, by journal (oldest first), then by number."""
