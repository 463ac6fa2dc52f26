"""The formats: those built in, and those that other packages add by entry point."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.source import Source
from nirmill_drivers.plugins import load, load_plug_in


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


def _maker(
    name: str, reader: str, signature: bytes, suffixes: str, extra: str | None = None
) -> Format:
    """Return a format whose reader loads on use, and whose parser errors mean a damaged file."""

    def read(source: Source) -> Iterable[Block]:
        blocks = load(f"{__package__}.{reader}", extra)(source)
        with source.parsing(name):
            return list(blocks)

    return Format(read, signature, suffixes)


def _refuse_nircal(source: Source) -> Iterable[Block]:
    raise source.error(
        "nircal_project",
        "this is a BUCHI NIRCal project; export its spectra as JCAMP-DX or a table",
    )


_BYTE_ORDER_MARK = rb"(?i)(\xef\xbb\xbf)?"
# The first match wins. Endings prove little: OPUS counts .0, .1 ..., and many makers use .dat.
_BUILT_IN = (
    _maker("OPUS", "vendors.opus:read", rb"\n\n\xfe\xfe", r"\d+"),
    _maker("OMNIC", "vendors.omnic:read", rb"Spectral Data File", "spa"),
    _maker("NIRscan", "vendors.nirscan_tpl:read", rb"tpl\0", "dat"),
    Format(_refuse_nircal, rb"NIRCAL Project File", "nir"),
    _maker(
        "MATLAB",
        "tables.matlab:read",
        rb"(?s)MATLAB \d|\0{4}.{8}\0{4}.\0{3}[A-Za-z]",
        "mat",
        "formats",
    ),
    _maker(
        "WinISI",
        "vendors.foss:read_winisi",
        rb"(?s)[\1\2]\0.{6}[\0-\x20]\0.{150}[\1-\x14]\0",
        "nir|cal",
    ),
    _maker(
        "ISIscan",
        "vendors.foss:read_isiscan",
        _BYTE_ORDER_MARK + rb"(#[^\r\n]*+\s++)*#NX_VARIABLES",
        "dat|txt",
    ),
    _maker("ProxiMate", "vendors.proximate:read", rb"[^\r\n]*#X1\W+#X2\W+#X3", "tsv"),
    _maker(
        "JCAMP-DX",
        "vendors.jcamp:read",
        _BYTE_ORDER_MARK + rb"(\s|\$\$[^\r\n]*+)*+(## ?TITLE|##? ?JCAMP)",
        "j?dx|jcm|jcamp",
    ),
    _maker("SPC", "vendors.spc:read", rb"(?s)(?!PK\x03\x04).[KLM].{0,254}\0", "spc", "formats"),
    # Any file that no other format claims is a table.
    Format(
        lambda source: load(f"{__package__}.tables.spectra.reader:read")(source),
        b"",
        "csv|tsv|txt|dpt|prn|asc|sed|xls[xmb]?|ods",
    ),
)


@cache
def formats() -> tuple[Format, ...]:
    """Return all formats, in the order in which they are tried."""
    from importlib.metadata import entry_points

    points = sorted(entry_points(group="nirmill.formats"), key=lambda point: point.name)
    wanted = "a nirmill_drivers.formats.Format"
    added = (load_plug_in(it, wanted, lambda found: isinstance(found, Format)) for it in points)
    return (*added, *_BUILT_IN)


def format_of(source: Source) -> Format:
    return next(kind for kind in formats() if re.match(kind.signature, source.data[:4096]))
