"""Messages as they are stored: whole, with a checksum that is verified at every read."""

import zlib
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np

from nirmill_agent.protocol.results import Spectrum
from nirmill_agent.protocol.wire import MessageError, Origin, Place, encode
from nirmill_drivers.arrays import Floats
from nirmill_drivers.errors import NirmillError


class DamagedRecordError(NirmillError):
    """What was read is not what was stored."""


class Key(NamedTuple):
    """Identifies a result and its spectrum."""

    site: str
    station: str
    journal: str
    seq: int
    time: str

    def __str__(self) -> str:
        return f"result {self.seq} of {self.site}/{self.station}, journal {self.journal}"


def key_of(origin: Origin, place: Place) -> Key:
    return Key(origin["site"], origin["station"], place["journal"], place["seq"], place["time"])


class Sealed(NamedTuple):
    """A message's JSON and its CRC-32. ``label`` names it in an error, such as by its `Key`.

    The checksum is None only for what release 0.1.0 stored without one.
    """

    message: bytes
    checksum: int | None
    label: object = "a record"

    def open(self) -> Any:
        """Return the message, or raise `DamagedRecordError`."""
        try:
            if self.checksum in (None, zlib.crc32(self.message)):
                return msgspec.json.decode(self.message)
        except (msgspec.DecodeError, UnicodeError, TypeError):
            pass
        raise DamagedRecordError(f"{self.label} fails its checksum")


def seal(message: Any) -> Sealed:
    """Encode a result, event or lot. A replayed copy gives the same bytes as the live one."""
    content = encode({**message, "replayed": False})
    return Sealed(content, zlib.crc32(content))


class SealedSpectrum(NamedTuple):
    """Little-endian float64: the wavelengths, and the absorbance followed by each repeat."""

    axis: bytes
    scans: bytes
    checksum: int | None

    @property
    def is_sound(self) -> bool:
        if not (isinstance(self.axis, bytes) and isinstance(self.scans, bytes)):
            return False
        is_whole = len(self.axis) % 8 == 0 and len(self.scans) % (len(self.axis) or 8) == 0
        return is_whole and self.checksum in (None, spectrum_checksum(self.axis, self.scans))

    def arrays(self, key: Key) -> tuple[Floats, Floats]:
        """Return the wavelengths, and the scans in rows, or raise `DamagedRecordError`."""
        if not self.is_sound:
            raise DamagedRecordError(f"the spectrum of {key} fails its checksum")
        axis = np.frombuffer(self.axis, "<f8")
        if not (self.axis and self.scans):
            return np.empty(0), np.empty((1, 0))
        return axis, np.frombuffer(self.scans, "<f8").reshape(-1, len(axis))

    def open(self, key: Key) -> Spectrum:
        """Return the spectrum as it was sent, but with NaN for null."""
        axis, scans = self.arrays(key)
        absorbance, *repeats = scans.tolist()
        spectrum = key._asdict() | {"replayed": False, "wavelengths_nm": axis.tolist()}
        spectrum |= {"absorbance": absorbance} | ({"repeats": repeats} if repeats else {})
        return cast(Spectrum, spectrum)


def seal_spectrum(spectrum: Spectrum) -> SealedSpectrum:
    axis = np.array(spectrum["wavelengths_nm"], dtype="<f8")
    scans = [spectrum["absorbance"], *spectrum.get("repeats", [])]
    if any(len(scan) != len(axis) for scan in scans) or (axis[1:] <= axis[:-1]).any():
        raise MessageError("malformed spectrum: it needs one value for each ascending wavelength")
    packed = axis.tobytes(), np.array(scans, dtype="<f8").tobytes()
    return SealedSpectrum(*packed, spectrum_checksum(*packed))


def spectrum_checksum(axis: bytes, scans: bytes) -> int:
    return zlib.crc32(scans, zlib.crc32(axis))
