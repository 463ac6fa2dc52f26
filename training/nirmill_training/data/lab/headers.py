"""Reads a header such as ``Protein (% db)``, and finds the columns that hold a target."""

import re
from typing import Final, Literal, NamedTuple

from nirmill_drivers.audience import option
from nirmill_drivers.cells import is_missing
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Table
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.analytes import standard_unit, words_of
from nirmill_training.wording import listing

AS_IS: Final = "as is"
Basis = float | Literal["as is"]


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text.replace("<", r"(?<![^\W_])").replace(">", r"(?![^\W_])"), re.IGNORECASE)


# In these patterns, < and > stand for the start and the end of a word.
_PERCENT = r"(\d\d?(?:[.,]\d\d?)?)"
_FIXED_BASIS = _pattern(
    rf"(?:@|<at|<on|<bei)? *<{_PERCENT} *%? *(?:m\.?b|moisture(?: basis)?|h2o|feuchte)>"
    rf"|(?:@|<at|<bei) *{_PERCENT} *%"
)
_DRY_BASIS = _pattern(
    r"<(?:on |in |of )?(?:d\.?[bms]\.?b?|dwb?|dry(?: (?:basis|matter|weight|wt))?|i\. ?tr|t[ms])>"
)
_AS_IS = _pattern(r"<(?:as[ -]?is|w\.?b|wet basis|as received|tel quel)>")
_UNIT = _pattern(
    r"%(?: *[wm]/[wm])?|<(?:pct|percent|cps?|rvu|bu|ppm|mpa[ .·*]?s|°c)>"
    r"|<(?:[mµμuk]?g|lb|ml) */ *(?:100 *g|k?g|h?l|bu)>"
)
# These are words too, so they count as units only when they stand alone in brackets.
_BRACKETED_UNIT = re.compile(r"[(\[] *(s|sec|min|ml|mm|g|°\w+|\w+/\w+) *[)\]]", re.IGNORECASE)
_FILLER = _pattern(
    r"<(?:kjeldahl|dumas|n *[x×*] *\d[.,]\d+|lab|ref|reference|content|visc|viscosity|in)>"
)
# The RVA's software numbers its peak and trough.
_RVA_NUMBER = re.compile(r"(?<=^peak) 1$|(?<=^trough) 1$")


class Header(NamedTuple):
    """``bare_name`` is what remains without unit, basis and method, in lower case."""

    text: str
    bare_name: str
    unit: str | None
    basis: Basis | None


def parse_header(text: str) -> Header:
    """Only what is known to be a unit, basis or method is set aside: not ``Protein (NIR)``'s."""
    # The first word is the analyte's, as in "Dry gluten" or "TS".
    start = re.match(r"[\W_]*[^\W_]*", text)
    first = start[0].lstrip("% ") if start else ""
    rest = f"{text[start.end() if start else 0 :].replace('_', ' ')} {'%' * text.startswith('%')}"
    basis: Basis | None = None
    if found := _FIXED_BASIS.search(rest):
        basis = float((found[1] or found[2]).replace(",", "."))
    elif found := _AS_IS.search(rest):
        basis = AS_IS
    elif found := _DRY_BASIS.search(rest):
        # Dry gluten is another analyte than wet gluten, not another basis.
        is_analyte = found[0].casefold() == "dry" and "gluten" in text.casefold()
        basis, found = (None, None) if is_analyte else (0.0, found)
    rest = rest.replace(found[0], " ", 1) if found else rest
    unit = None
    if found := _UNIT.search(rest) or _BRACKETED_UNIT.search(rest):
        unit = standard_unit(found[0].strip("()[] "))
        rest = rest.replace(found[0], " ", 1)
    bare_name = " ".join(words_of(f"{first} {_FILLER.sub(' ', rest)}"))
    return Header(text, _RVA_NUMBER.sub("", bare_name), unit, basis)


def columns_for(table: Spectra | Table, name: str, mapped: str | None = None) -> list[Header]:
    """Return the columns that hold ``name``, or the one that the user ``mapped`` it to.

    There are several where files with different headers were read as one table.
    """
    chosen: list[Header] = []
    filled: set[int] = set()
    for headers in _candidates(table, name, mapped):
        rows = {header: _filled_rows(table, header) for header in headers}
        fresh = [header for header in headers if filled.isdisjoint(rows[header])]
        added = [row for header in fresh for row in rows[header]]
        if len(set(added)) < len(added):
            raise InputError(
                "lab_column_ambiguous",
                "{origin}: '{name}' could be any of the columns {columns}; "
                "choose with {lab_column_option}",
                origin=table.origin,
                name=name,
                columns=listing([repr(header.text) for header in fresh]),
                lab_column_option=option("lab_column", [f"{name}={fresh[0].text}"]),
            )
        chosen += fresh
        filled.update(added)
    return [header for header in chosen if _filled_rows(table, header)] or chosen[:1]


def _candidates(table: Spectra | Table, name: str, mapped: str | None) -> list[list[Header]]:
    """Return the headers that could serve, in classes from the surest down."""
    wanted = parse_header(name)
    keys = {_key(name)} | ({_key(wanted.bare_name)} if wanted.basis is None else set())
    classes: list[list[Header]] = [[], [], [], [], []]
    for header in map(parse_header, table.columns):
        matches = (
            header.text == mapped,
            mapped is not None and _key(mapped) in (_key(header.text), _key(header.bare_name)),
            header.text == name,
            header.text.casefold() == name.casefold(),
            bool(_key(header.bare_name)) and _key(header.bare_name) in keys,
        )
        if any(matches):
            classes[matches.index(True)].append(header)
    return classes


def _key(name: str) -> str:
    return "".join(words_of(name))


def _filled_rows(table: Spectra | Table, header: Header) -> list[int]:
    cells = table.columns[header.text]
    blanks = set(filter(is_missing, set(cells)))
    return [row for row, cell in enumerate(cells) if cell not in blanks]
