"""People's names and ids in any script: what may stand in them, and how they sit in a sentence."""

import re

# Pasted text brings these along unseen: marks of direction, and hints for breaking lines.
_STRAYS = re.compile("[\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
#: Joiners are none of these, since Persian and Sinhala are spelt with them.
CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_RIGHT_TO_LEFT = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
# A name goes on over spaces and digits, up to our own punctuation or a Latin word.
_RIGHT_TO_LEFT_NAME = re.compile(f"[{_RIGHT_TO_LEFT}](?:[^A-Za-z,;:()]*[{_RIGHT_TO_LEFT}0-9])?")


def tidied(text: str) -> str:
    """Return the text without stray marks, and with single, ordinary spaces."""
    return " ".join(_STRAYS.sub("", text).split())


def one_line(text: str) -> str:
    return CONTROL.sub(" ", _STRAYS.sub("", text))


def counted(n: int, one: str, several: str = "") -> str:
    """Such as "1 scan" and "2 scans". Give ``several`` where a verb must agree too."""
    return f"{n:,} {one if n == 1 else several or one + 's'}"


def isolated(text: str) -> str:
    """Fence off each Arabic or Hebrew name, so that it cannot reorder the words around it."""
    if text.isascii():
        return text
    return _RIGHT_TO_LEFT_NAME.sub("\u2067\\g<0>\u2069", _STRAYS.sub("", text))
