"""What an entered code or tag means, whether it was typed, scanned or sent."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import TypedDict

from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem
from nirmill_drivers.text import CONTROL, tidied

PRODUCT_PREFIX = "product:"
#: A scan under this sample id is one of the check cell.
CHECK_CELL_ID = "check-cell"
SAMPLE_ID = Problem("a_sample_id", "a sample id")
REASON = Problem("the_reason", "the reason")
MAX_TAGS = 32
MAX_PRODUCT_LENGTH = 64
# This also fits an index of PostgreSQL, which takes no entry beyond 2,704 bytes.
_MAX_LENGTH = 256
#: The tags that nirmill itself reads, in any case of letters.
KNOWN_TAGS = ("supplier", "ticket", "tonnes")
# A barge or a train stays below this. A truck's weight in kilograms, or a barcode, does not.
MAX_TONNES = 10_000
# A comma before exactly three digits may be a decimal mark or a thousands mark, so it is neither.
_NUMBER = re.compile(r"-?[0-9]{1,9}(?:\.[0-9]*|,(?![0-9]{3}(?![0-9]))[0-9]+)?")


class Code(TypedDict, total=False):
    product: str
    sample: str


def read_code(text: str, products: Iterable[str]) -> Code:
    """Read ``product:NAME``, or else a sample id. Case is free, as Code 39 has only capitals."""
    code = plain_text(text, SAMPLE_ID)
    if code.casefold().startswith(PRODUCT_PREFIX):
        return Code(product=product_named(code[len(PRODUCT_PREFIX) :], products))
    return Code(sample=CHECK_CELL_ID if code.casefold() == CHECK_CELL_ID else code)


def product_named(name: str, products: Iterable[str]) -> str:
    """Return the product that ``name`` spells, in any case."""
    known = list(products)
    matches = [each for each in known if each.casefold() == name.strip().casefold()]
    if name not in known and len(matches) != 1:
        raise InputError(
            "no_such_product",
            "there is no product {name!r}; choose {known}",
            name=name.strip(),
            known=" or ".join(known),
        )
    return name if name in known else matches[0]


def plain_text(text: str, what: str, most: int = _MAX_LENGTH) -> str:
    """Return what was typed or pasted into the field ``what``, tidied, or refuse it."""
    plain = tidied(text)
    if control := CONTROL.search(plain):
        raise InputError(
            "control_character",
            "{what} holds U+{number:04X}, which is not printable; type it again",
            what=what,
            number=ord(control[0]),
        )
    if not (fold(plain) and len(plain) <= most):
        raise InputError(
            "text_length", "{what} needs 1 to {most} printable characters", what=what, most=most
        )
    return plain


def indexable(text: str) -> str:
    """Fit users' text to a column that finds it. PostgreSQL cannot store the character NUL."""
    return text[:_MAX_LENGTH].replace("\0", "\ufffd")


def fold(text: str) -> str:
    """The form in which ids compare alike, cut to fit an index."""
    return indexable(folded(text))


def folded(text: str) -> str:
    """The text without regard to its case, Unicode form and spaces."""
    alike = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    if not alike.isascii():
        alike = "".join(letter for letter in alike if unicodedata.category(letter) != "Cf")
    return " ".join(alike.split())


def plain_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """Check tags. One without a value, as from an empty form field, is left out."""
    if len(tags) > MAX_TAGS:
        raise InputError(
            "too_many_tags",
            "a sample can have {max_tags} tags, not {n_tags}",
            max_tags=MAX_TAGS,
            n_tags=len(tags),
        )
    plain = {
        tag_name(name): plain_text(value, Problem("the_tag", "the tag {name}", name=tag_name(name)))
        for name, value in tags.items()
        if tidied(value)
    }
    if "tonnes" in plain:
        if not (weight := _plain_weight(plain["tonnes"])):
            raise InputError(
                "not_a_weight",
                "{tonnes} is not a weight; write tonnes as in 27.5, up to {max_tonnes}",
                tonnes=plain["tonnes"],
                max_tonnes=MAX_TONNES,
            )
        plain["tonnes"] = weight
    return plain


def tag_name(text: str) -> str:
    name = plain_text(text, Problem("a_tag_name", "a tag's name"))
    return name.lower() if name.lower() in KNOWN_TAGS else name


def tag_of(tags: Mapping[str, str], name: str) -> str:
    """Return a tag, in whichever case of letters its name was written, or nothing."""
    alike = (text for key, text in tags.items() if key.lower() == name.lower())
    return (tags.get(name) or next(alike, "")).strip()


def tonnes_of(tags: Mapping[str, str]) -> float | None:
    """Read 27.5, 27,5 or 27.5 t. A file's cell is never refused, so it may be no weight."""
    weight = _plain_weight(tag_of(tags, "tonnes"))
    return float(weight) if weight else None


def plain_number(text: str, unit: str | None = None) -> str | None:
    """Rewrite 27.5, 27,5 or 27.5 with its unit as 27.5. Anything else is no number."""
    digits = folded(text).replace("−", "-").removesuffix(folded(unit or "")).rstrip()
    return digits.replace(",", ".") if _NUMBER.fullmatch(digits) else None


def _plain_weight(text: str) -> str | None:
    number = plain_number(text, "t") or "0"
    return number if 0 < float(number) <= MAX_TONNES else None
