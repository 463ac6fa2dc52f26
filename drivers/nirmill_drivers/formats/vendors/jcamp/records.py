"""Splits a JCAMP-DX file into blocks of labelled records."""

from collections.abc import Iterator
from typing import TypeAlias

from nirmill_drivers.audience import note
from nirmill_drivers.cells import tidy
from nirmill_drivers.formats.meaning.labels import key
from nirmill_drivers.formats.source import Source

#: The lines under each label; the first is what follows the equals sign.
Records: TypeAlias = dict[str, list[str]]

TABLES = ("xydata", "xypoints", "peaktable")


def blocks_of(source: Source) -> Iterator[Records]:
    """Yield each block as it ends. Raises ValueError where the file is cut short."""
    opened: list[Records] = []
    lines: list[str] = []
    count = 0
    for line in source.lines():
        text = line.partition("$$")[0].strip(" \t\r\n\x1a")
        if not text.startswith("##"):
            if text:
                lines.append(text)
            continue
        # InnoSpectra writes "##Name:,value".
        name, _, value = text.partition("=" if "=" in text else ":,")
        label, lines = key(name), [value.strip()]
        if not opened and label == "end":
            continue
        if not opened or (label == "title" and ("title" in opened[-1] or _is_link(opened[-1]))):
            opened.append({})
        if label in TABLES and label in opened[-1]:
            raise ValueError("a block has two tables")
        opened[-1][label] = lines
        if label == "end":
            count += 1
            yield opened.pop()
    if opened:
        _check_open_link(source, opened, count)


def text_of(records: Records, label: str) -> str:
    return tidy(" ".join(records.get(label, [])))


def number_of(records: Records, label: str, default: str = "") -> float:
    try:
        return float((text_of(records, label) or default).replace(",", "."))
    except ValueError:
        raise ValueError(f"{label.upper()} is missing or not a number") from None


def _is_link(records: Records) -> bool:
    return key(text_of(records, "datatype")) == "link"


def _check_open_link(source: Source, opened: list[Records], count: int) -> None:
    """FOSS starts a file with a link block that has neither a title nor an end."""
    if len(opened) > 1 or "title" in opened[0] or not _is_link(opened[0]):
        raise ValueError("a block has no ##END=")
    if (announced := text_of(opened[0], "blocks")) not in ("", str(count)):
        note(f"{source.path} announces {announced[:12]} blocks, but holds {count}.")
