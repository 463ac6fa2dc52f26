"""The options for reading files, the same on the command line, in Python and at a station."""

import math
import re
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from typing import TypeVar

from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_drivers.keywords import keyword
from nirmill_drivers.spectra import AxisUnit, Quantity

_Choice = TypeVar("_Choice", bound=StrEnum)
_RANGE = re.compile(r"\s*(\d+\.?\d*)\s*[-–:]\s*(\d+\.?\d*)\s*")


@dataclass(frozen=True)
class ReadingOptions:
    """What the user says of the files."""

    quantity: Quantity | None = keyword(
        None,
        "What the files' values are, where they do not show it.",
        "What the files hold",
        choices=tuple(Quantity),
    )
    axis: AxisUnit | None = keyword(
        None,
        "The unit of the files' axis, where they do not show it.",
        "Unit of the axis",
        choices=tuple(AxisUnit),
    )
    _: KW_ONLY
    wavelengths: str | None = keyword(
        None,
        "First and last wavelength of a table that has channel numbers, or no header.",
        "First and last wavelength",
        "1100-2300",
        metavar="FIRST-LAST",
    )
    trailing: str | None = keyword(
        None,
        "Names for the lab values that follow the spectrum, in a table without wavelengths.",
        "Lab values after the spectrum",
        "protein,moisture",
        metavar="NAMES|none",
    )
    variables: str | None = keyword(
        None,
        "Of a MATLAB file: the spectra, then any of its axis, ids and lab values.",
        "Variables of the MATLAB file",
        "X,wl,y",
        metavar="NAMES",
    )
    id_column: str | None = keyword(
        None, "The column with the sample ids.", "Column of sample ids", "Sample", metavar="COL"
    )
    encoding: str | None = keyword(
        None, "Of text files, such as cp1251.", "Text encoding", "cp1251", metavar="NAME"
    )
    sheet: str | None = keyword(
        None, "The one sheet of a workbook to read.", "Sheet of the workbook", metavar="NAME"
    )


@dataclass(frozen=True)
class Hints(ReadingOptions):
    """The user's options, checked, and what a model remembers of its training files.

    ``usual_quantity`` and ``usual_unit`` count only where the file itself leaves the matter open.
    """

    usual_quantity: Quantity | None = None
    usual_unit: AxisUnit | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "quantity", _choice(Quantity, "quantity", self.quantity))
        object.__setattr__(self, "axis", _choice(AxisUnit, "axis", self.axis))
        for name in ("wavelengths", "trailing", "variables", "id_column", "encoding", "sheet"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(
                    "option_not_text",
                    "{option} must be text, not {value!r}",
                    option=option(name),
                    value=value,
                )
        if self.wavelengths is not None:
            axis_ends(self.wavelengths)
        if self.encoding is not None:
            _check_encoding(self.encoding)


def axis_ends(wavelengths: str) -> tuple[float, float]:
    """Return the first and last point that the ``wavelengths`` option names."""
    found = _RANGE.fullmatch(wavelengths)
    first, last = map(float, found.groups()) if found else (0, 0)
    if first == last or not 0 < first * last < math.inf:
        raise InputError(
            "bad_wavelength_range",
            "{wavelengths_option} is not a range; give the first and the last point, as in "
            "{example}",
            wavelengths_option=option("wavelengths", wavelengths),
            example=option("wavelengths", "1100-2300"),
        )
    return first, last


def listed(names: str | None) -> list[str]:
    """Return the names in an option such as ``trailing``."""
    return [it for it in map(str.strip, (names or "").split(",")) if it not in ("", "none")]


def _choice(choices: type[_Choice], name: str, value: str | None) -> _Choice | None:
    try:
        return None if value is None else choices(value)
    except ValueError:
        raise InputError(
            "unknown_choice",
            "{option} is not known; use one of {choices}",
            option=option(name, value),
            choices=", ".join(choices),
        ) from None


def _check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(
            "unknown_encoding",
            "{encoding_option} is not known; use a name such as utf-8 or cp1252",
            encoding_option=option("encoding", encoding),
        ) from None


NO_HINTS = Hints()
