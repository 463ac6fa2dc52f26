"""Dates in cells, however people and spreadsheets write them."""

import re
from contextlib import suppress
from datetime import date, timedelta

_SPREADSHEET_EPOCH = date(1899, 12, 30)
# How each month's name starts in English, German, French, Spanish, Italian and Portuguese.
_MONTHS = (
    *("jan|jän|ene|gen", "feb|f[eé]v", "m[aä]r|mrz", "a[pvb]r", "ma[yig]", "jun|juin|giu"),
    *("jul|juil|lug", "aug|ao[uû]|ago", "se[pt]", "o[cktu]t", "nov", "d[eé][cz]|dic"),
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
        month = rf"(?:{starts})[^\W\d]*"
        if found := re.match(rf"((?:19|20)\d\d)\W+{month}\W+{day}", text):
            return [(int(found[1]), number, int(found[2]))]
        if found := re.match(rf"{day}\W*{month}\W*{year}", text) or re.match(
            rf"{month}\W+{day}\W+{year}", text
        ):
            return [(int(found[2]), number, int(found[1]))]
    return []
