"""What a file's columns say of each scan: its product, and its date in any spelling."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from nirmill_drivers.cells import is_missing
from nirmill_drivers.formats.meaning.labels import key
from nirmill_drivers.spectra import Spectra

_SPREADSHEET_EPOCH = date(1899, 12, 30)
# How each month's name starts in English, German, French, Spanish, Italian and Portuguese.
_MONTHS = (
    *("jan|jän|ene|gen", "feb|f[eé]v", "m[aä]r|mrz", "a[pvb]r", "ma[yig]", "jun|juin|giu"),
    *("jul|juil|lug", "aug|ao[uû]|ago", "se[pt]", "o[cktu]t", "nov", "d[eé][cz]|dic"),
)

_PRODUCT = re.compile(r"(product|produkt|produit|producto|produto|prodotto|commodity)(name)?")
_MOMENT = re.compile(
    r"(scan|analysis|measurement|data|host|sample)?"
    r"(date|time|date(and)?time|timestamp|datum|zeit|uhrzeit|fecha|hora|heure|(created|scanned)at)"
    r"(?P<utc>utc)?"
)
# A time of day or a duration makes no claim about the day.
_NO_DATE = re.compile(r"\d\d?:[\d:.,]+\s*([ap]m)?|\d{1,3}([.,]\d+)?", re.IGNORECASE)
_CLOCK = re.compile(
    r"(?<![\d:])(\d\d?):(\d\d?)(?::(\d\d?)([.,]\d+)?)?\s*([ap]m)?\s*(z|utc|[+-]\d\d:?\d\d)?(?!\S)",
    re.IGNORECASE,
)


def possible_days(cell: str, numeric: bool) -> tuple[date, ...]:
    """Return the days that a cell could mean, as 01/02/27 means either of two.

    ``numeric`` says that a plain number is a date here: 20270131, or a spreadsheet's count of days.
    """
    days = []
    for year, month, day in _readings(cell.casefold(), numeric):
        with suppress(ValueError):
            days.append(date(year + 2000 * (year < 100), month, day))
    return tuple(dict.fromkeys(days))


def _readings(text: str, numeric: bool) -> list[tuple[int, int, int]]:
    """Return each (year, month, day) that a cell could mean."""
    if numeric and re.fullmatch(r"[3-6]\d{4}(\.\d*)?", text):
        return [(_SPREADSHEET_EPOCH + timedelta(days=int(text[:5]))).timetuple()[:3]]
    # A weekday, a time of day and ordinal endings may stand among the parts of a date.
    text = re.sub(r"(?<![\d:])\d\d?:[\d:]+( ?[ap]m)?|(?<=\d)(st|nd|rd|th)\b|\bde\b", " ", text)
    text = re.sub(r"^\W*([^\W\d]+\W+(?=[^\W\d]|\d+\W+[^\W\d]|\d+[-/.]\d))?", "", text)
    text = re.sub(r" ?[年月년월] ?", "-", text)
    if found := re.match(r"((?:19|20)\d\d)([-/._ ])(\d\d?)\2(\d\d?)(?!\d)", text) or (
        numeric and re.match(r"((?:19|20)\d\d)()(\d\d)(\d\d)(\d{4}|\d{6})?(?!\d)", text)
    ):
        return [(int(found[1]), int(found[3]), int(found[4]))]
    year = r"((?:19|20)?\d\d)(?!\d)"
    if found := re.match(rf"(\d\d?)([-/.])(\d\d?)\2{year}", text):
        day_first = (int(found[4]), int(found[3]), int(found[1]))
        # Nobody puts the month first between dots.
        return [day_first] if found[2] == "." else [day_first, (day_first[0], *day_first[:0:-1])]
    day = r"(\d\d?)(?!\d)"
    for number, starts in enumerate(_MONTHS, 1):
        if not re.search(starts, text):
            continue
        month = rf"(?:{starts})[^\W\d]*"
        if found := re.match(rf"((?:19|20)\d\d)\W+{month}\W+{day}", text):
            return [(int(found[1]), number, int(found[2]))]
        if found := re.match(rf"{day}\W*{month}\W*{year}", text) or re.match(
            rf"{month}\W+{day}\W+{year}", text
        ):
            return [(int(found[2]), number, int(found[1]))]
    return []


class ScanFacts(NamedTuple):
    """The product and date of one scan.

    Attributes
    ----------
    time : None unless both day and time of day are certain; without a zone, it is the local time
        of the computer that wrote the file
    day : also known without a time of day; of the two that ``03/04/2026`` can mean, the later
    unread_time : a cell that should date the scan, if none does
    """

    product: str | None
    time: datetime | None
    day: date | None
    unread_time: str | None


def scan_facts(spectra: Spectra) -> list[ScanFacts]:
    """Return the facts of each scan."""
    products = [name for name in spectra.columns if _PRODUCT.fullmatch(key(name))]
    moments = [name for name in spectra.columns if _MOMENT.fullmatch(key(name))]
    zone = "Z" if any(key(name).endswith("utc") for name in moments) else None
    facts = []
    for row in range(len(spectra)):
        cells = {name: column[row] for name, column in spectra.columns.items() if column[row]}
        stated = [cells[name] for name in moments if not is_missing(cells.get(name, ""))]
        day, moment = _moment(stated, zone)
        unread = None if day else next((it for it in stated if not _NO_DATE.fullmatch(it)), None)
        product = next((cells[name] for name in products if name in cells), None)
        facts.append(ScanFacts(product, moment, day, unread))
    return facts


def _moment(cells: Sequence[str], zone: str | None) -> tuple[date | None, datetime | None]:
    """Return the day and the moment that one cell gives, or a date cell and a time cell."""
    days = next(filter(None, (possible_days(cell, numeric=True) for cell in cells)), ())
    # In another time zone it may be tomorrow already.
    past = [day for day in days if day <= date.today() + timedelta(days=1)]
    day = max(past, default=min(days, default=None))
    clocks = [clock for cell in cells if (clock := _clock(cell, zone)) is not None]
    # A spreadsheet writes midnight after a bare date.
    clock = next((clock for clock in clocks if clock.replace(tzinfo=None) != time()), None)
    return day, datetime.combine(day, clock) if day and clock and len(days) == 1 else None


def _clock(text: str, usual_zone: str | None) -> time | None:
    if not (found := _CLOCK.search(text)):
        return None
    hour, minute, second, fraction, half, zone = found.groups("")
    if half:
        hour = str(int(hour) % 12 + 12 * (half.lower() == "pm"))
    zone = zone.upper().replace("UTC", "Z") or usual_zone or ""
    try:
        return time.fromisoformat(f"{hour:0>2}:{minute:0>2}:{second:0>2}{fraction}{zone}")
    except ValueError:
        return None
