"""Text in table cells: kept from acting as a formula, and read back as text or as numbers."""

import re
import unicodedata
from typing import Literal, TypeAlias

DecimalMark: TypeAlias = Literal[".", ","]

_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_TEXT_FORMULA = re.compile(r'="([^"]*)"')
_SIGNED = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?")
_SPELLINGS = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d?\d?([{group} '\u2019]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][+-]?\d+)?"
    )
    for mark, group in ((".", ","), (",", "."))
}
_MISSING = frozenset(
    {"", "na", "nan", "nd", "nm", "nt", "ns", "nb", "ka", "none", "null", "missing", "pending"}
    | {"notdetermined", "notmeasured", "nottested", "notavailable"}
)
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#N/A|#NV")


class Ambiguous(str):
    """A cell such as ``2.657`` in a file that does not show which mark is its decimal one."""


def guard(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED.fullmatch(text) else text


def unguard(text: str) -> str:
    """Remove the apostrophe that `guard` adds, but not one that belongs to the text."""
    return text[1:] if text.startswith("'") and guard(text[1:]) == text else text


def tidy(text: str) -> str:
    """Remove the differences between two cells that the eye cannot see."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
        text = text.replace("\u200b", "").replace("\ufeff", "")
    text = text.replace("\0", "").strip()
    # Lab systems write ="00417" to make a spreadsheet keep the zeros.
    return literal[1] if (literal := _TEXT_FORMULA.fullmatch(text)) else unguard(text)


def plain_number(text: str, mark: DecimalMark) -> str | None:
    """Respell a number whose decimal mark is ``mark`` as Python does; None if it is not one."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if not _SPELLINGS[mark].fullmatch(text):
        return None
    return re.sub(rf"[^\deE+\-{mark}]", "", text).replace(",", ".")


def is_number(text: str) -> bool:
    return bool(plain_number(text, ".") or plain_number(text, ","))


def is_missing(text: str) -> bool:
    """Whether a cell is one of the ways in which people say that there is no value."""
    letters = re.sub(r"[\s./?\-–—_]", "", text).casefold()
    return letters in _MISSING or bool(_SPREADSHEET_ERROR.fullmatch(text))
