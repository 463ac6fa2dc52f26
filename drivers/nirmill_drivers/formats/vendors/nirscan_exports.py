"""The several files that the NIRscan programs save of one scan, and the faults marked in them."""

import re
from collections.abc import Sequence
from pathlib import Path

from nirmill_drivers.problems import Problem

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

_FLAGGED_NAME = "_error_detected"
_COPY_MARK = re.compile(r"_(a|r|i|combined)(?=_|$)")
_EXPORT = re.compile(rb"tpl\0|.{0,200}(\*\*\*Scan Config Information|Method:[,;])", re.DOTALL)
# Best first. The CSV with all columns has no mark in its name.
_PREFERENCE = (".csv", "a.csv", "r.csv", "a.jdx", "r.jdx", ".dat", "i.csv", "i.jdx", "combined.csv")


def faults_in(error_status: int) -> str:
    """Return the faults that spoil a scan; empty if there are none."""
    return "; ".join(name for bit, name in _FAULTS.items() if error_status & bit)


def fault_of(path: Path, error_status: str = "") -> str:
    """Return why the instrument rejected the scan in this file, if it did."""
    status = int(error_status, 16) if re.fullmatch(r"0x[\dA-Fa-f]{1,16}", error_status) else 0
    if faults := faults_in(status):
        return Problem(
            "nirscan_flagged",
            "the instrument flagged it with error status {error_status} ({faults})",
            error_status=error_status,
            faults=faults,
        )
    if _FLAGGED_NAME in path.name.casefold():
        return Problem(
            "nirscan_named_faulty", "the instrument flagged it, as Error_Detected in its name shows"
        )
    return ""


def scan_name(path: Path) -> str:
    """Return a name that all the files of one scan share."""
    return _COPY_MARK.sub("", path.stem)


def without_copies(paths: Sequence[Path]) -> list[Path]:
    """Of the files in one folder that hold the same scan, keep the most useful."""
    groups: dict[str, list[Path]] = {}
    for path in paths:
        if _form(path) in _PREFERENCE:
            groups.setdefault(scan_name(path), []).append(path)
    copies = set()
    for group in groups.values():
        if len(group) > 1:
            # A user's own tables may be named alike, so the content must agree.
            exports = sorted(filter(_is_export, group), key=lambda it: _PREFERENCE.index(_form(it)))
            copies.update(exports[1:])
    return [path for path in paths if path not in copies]


def _form(path: Path) -> str:
    return "".join(_COPY_MARK.findall(path.stem)[-1:]) + path.suffix.lower()


def _is_export(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            head = file.read(4096)
    except OSError:
        return False
    # A full export named "bag_a" is of a sample called so, and no copy of "bag".
    is_full = b"Absorbance" in head and b"Reference Signal" in head
    return bool(_EXPORT.match(head)) and not (is_full and _form(path) != ".csv")
