"""The error status, which the instrument gives on the wire and its programs write into files."""

# The other bits (SD card, Bluetooth, UART, climate sensors) leave a scan sound.
_FAULTS = {
    0x0001: "scan fault",
    0x0002: "ADC fault",
    0x0020: "spectrum library fault",
    0x0040: "hardware fault",
    0x0200: "low battery",
    0x0400: "memory fault",
    0x1000: "unstable lamp, peak, ADC, gain or repeats",
}


def faults_in(error_status: int) -> str:
    """Return the faults that spoil a scan; empty if there are none."""
    return "; ".join(name for bit, name in _FAULTS.items() if error_status & bit)
