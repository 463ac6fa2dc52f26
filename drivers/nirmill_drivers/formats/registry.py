"""The formats: those built in, and those that other packages add by entry point."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.source import Source
from nirmill_drivers.plugins import load

ENTRY_POINT_GROUP = "nirmill.formats"


class Format(NamedTuple):
    """A kind of file.

    Attributes
    ----------
    read : yields the scans of one file
    signature : a pattern that the file's first 4,096 bytes match; it alone chooses the reader
    suffixes : a pattern for the endings that are looked at in a folder, such as ``"j?dx"``
    """

    read: Callable[[Source], Iterable[Block]]
    signature: bytes
    suffixes: str


def _built_in(module: str, signature: bytes, suffixes: str, extra: str | None = None) -> Format:
    target = f"nirmill_drivers.formats.{module}:read"
    return Format(lambda source: load(target, extra)(source), signature, suffixes)


def _refuse_nircal(source: Source) -> Iterable[Block]:
    raise source.error(
        "nircal_project",
        "this is a BUCHI NIRCal project; export its spectra as JCAMP-DX or a table",
    )


_MARK = rb"(?i)(\xef\xbb\xbf)?"
# The first match wins. Endings prove little: OPUS counts .0, .1 ..., and many makers use .dat.
_VENDORS = (
    _built_in("vendors.opus", rb"\n\n\xfe\xfe", r"\d+"),
    _built_in("vendors.omnic", rb"Spectral Data File", "spa"),
    _built_in("vendors.nirscan.dat", rb"tpl\0", "dat"),
    Format(_refuse_nircal, rb"NIRCAL Project File", "nir"),
    _built_in("tables.matlab", rb"(?s)MATLAB \d|\0{4}.{8}\0{4}.\0{3}[A-Za-z]", "mat", "formats"),
    _built_in("vendors.foss.winisi", rb"(?s)[\1\2]\0.{6}[\0-\x20]\0.{150}[\1-\x14]\0", "nir|cal"),
    _built_in("vendors.foss.isiscan", _MARK + rb"(#[^\r\n]*+\s++)*#NX_VARIABLES", "dat|txt"),
    _built_in("vendors.proximate", rb"[^\r\n]*#X1\W+#X2\W+#X3", "tsv"),
    _built_in(
        "vendors.jcamp.spectra",
        _MARK + rb"(\s|\$\$[^\r\n]*+)*+(## ?TITLE|##? ?JCAMP)",
        "j?dx|jcm|jcamp",
    ),
    _built_in("vendors.spc", rb"(?s)(?!PK\x03\x04).[KLM].{0,254}\0", "spc", "formats"),
)
_TABLE = _built_in("tables.spectra.reader", b"", "csv|tsv|txt|dpt|prn|asc|sed|xls[xmb]?|ods")


@cache
def formats() -> tuple[Format, ...]:
    """Return all formats in the order of trying. Any file that none claims is a table."""
    return (*_plugged_in(), *_VENDORS, _TABLE)


def format_of(source: Source) -> Format:
    return next(kind for kind in formats() if re.match(kind.signature, source.data[:4096]))


def _plugged_in() -> Iterable[Format]:
    from importlib.metadata import entry_points

    for offered in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda point: point.name):
        try:
            kind = offered.load()
        except (ImportError, AttributeError) as error:
            raise InputError(
                "format_not_loaded",
                "the format {name!r} cannot be loaded ({error}); reinstall or remove its package",
                name=offered.name,
                error=error,
            ) from error
        if not isinstance(kind, Format):
            raise InputError(
                "not_a_format",
                "{value} is not a nirmill_drivers.formats.Format; "
                "correct its package's entry point",
                value=offered.value,
            )
        yield kind
