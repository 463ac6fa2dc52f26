"""Times, amounts, sentences and addresses for the pages."""

from datetime import datetime
from urllib.parse import quote

from nirmill_agent.protocol.wire import MessageError, parse_time
from nirmill_drivers.text import isolated


def path(*levels: object) -> str:
    return "".join(f"/{quote(str(level), safe='')}" for level in levels)


def title(name: str) -> str:
    spaced = name.replace("_", " ")
    return spaced[:1].upper() + spaced[1:] if spaced.islower() else spaced


def sentence(text: str) -> str:
    return isolated(text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else "."))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def local_time(text: str, with_zone: bool = False) -> str:
    """In the hub's time zone, which is also that of searches and shifts."""
    try:
        moment = parse_time(text).astimezone()
    except (MessageError, ValueError, OverflowError, OSError):
        return text
    return f"{moment:%Y-%m-%d %H:%M:%S}" + (f" {zone(moment)}" if with_zone else "")


def unix_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"


def zone(moment: datetime | None = None) -> str:
    """Name the hub's time zone, as in "CET (UTC+01:00)"."""
    local = moment or datetime.now().astimezone()
    name, offset = local.tzname() or "", f"UTC{local:%z}"
    offset = f"{offset[:6]}:{offset[6:8]}".removesuffix("+00:00")
    return f"{name} ({offset})" if name.isalpha() and name != "UTC" else offset
