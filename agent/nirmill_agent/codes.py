"""What an entered code means, whether it was typed, scanned or sent."""

import re
from collections.abc import Iterable, Mapping
from typing import TypedDict

from nirmill_drivers.errors import InputError

PRODUCT_PREFIX = "product:"
#: A scan under this sample id is one of the check cell.
CHECK_CELL_ID = "check-cell"
MAX_TAGS = 32
_MAX_LENGTH = 256


class Code(TypedDict, total=False):
    product: str
    sample: str


def read_code(text: str, products: Iterable[str]) -> Code:
    """Read ``product:NAME``, or else a sample id. Case is free, as Code 39 has only capitals."""
    code = plain_text(text, "a sample id")
    if code.casefold().startswith(PRODUCT_PREFIX):
        return Code(product=product_named(code[len(PRODUCT_PREFIX) :], products))
    return Code(sample=CHECK_CELL_ID if code.casefold() == CHECK_CELL_ID else code)


def product_named(name: str, products: Iterable[str]) -> str:
    """Return the product that ``name`` spells, in any case."""
    known = list(products)
    matches = [each for each in known if each.casefold() == name.strip().casefold()]
    if name not in known and len(matches) != 1:
        raise InputError(f"there is no product {name.strip()!r}; choose {' or '.join(known)}")
    return name if name in known else matches[0]


def plain_text(text: str, what: str) -> str:
    """Return ``text`` with single, ordinary spaces, since nobody can see other kinds."""
    plain = re.sub(r"\s+", " ", re.sub("[\u200b\ufeff]", "", text)).strip()
    if not (0 < len(plain) <= _MAX_LENGTH and plain.isprintable()):
        raise InputError(f"{what} needs 1 to {_MAX_LENGTH} printable characters")
    return plain


def plain_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """Check tags. One without a value, as from an empty form field, is left out."""
    if len(tags) > MAX_TAGS:
        raise InputError(f"a sample can have {MAX_TAGS} tags, not {len(tags)}")
    return {
        plain_text(name, "a tag's name"): plain_text(value, "a tag's value")
        for name, value in tags.items()
        if value.strip()
    }
