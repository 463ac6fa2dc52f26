"""Finds the instruments that are plugged in. Nothing is opened, since a port may be another's."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from serial.tools.list_ports import comports

from nirmill_drivers.instruments.nirscan.transport import USB_PRODUCT, USB_VENDOR

USB_DEVICES = Path("/sys/bus/usb/devices")
_OCEAN_VENDOR = 0x2457


def usb_drivers() -> Iterator[str]:
    """Yield the driver of each instrument that names itself on USB."""
    for device in sorted(USB_DEVICES.glob("*")):
        with suppress(OSError, ValueError):
            vendor, product = (
                int((device / it).read_text(), 16) for it in ("idVendor", "idProduct")
            )
            if (vendor, product) == (USB_VENDOR, USB_PRODUCT):
                yield "nirscan"
            elif vendor == _OCEAN_VENDOR:
                yield "ocean"


def serial_ports() -> dict[str, str]:
    """Describe each by its path; where there is one, by a path that outlasts replugging."""
    lasting = {str(link.resolve()): str(link) for link in Path("/dev/serial/by-id").glob("*")}
    return {lasting.get(port.device, port.device): port.description for port in sorted(comports())}
