"""Times, amounts, sentences and addresses for the pages."""

from datetime import date, datetime
from urllib.parse import quote

from nirmill_agent.hub.web.display.language import _, ngettext, spoken
from nirmill_agent.protocol.wire import MessageError, parse_time
from nirmill_drivers.problems import Problem
from nirmill_drivers.text import isolated

_LAYOUTS = {
    "full": "{day} {moment:%H:%M:%S}",
    "zoned": "{day} {moment:%H:%M:%S} {zone}",
    "to the minute": "{day} {moment:%H:%M}",
    "without year": "{day} {moment:%H:%M}",
    "clock": "{moment:%H:%M}",
    "clock with seconds": "{moment:%H:%M:%S}",
}


def path(*levels: object) -> str:
    return "".join(f"/{quote(str(level), safe='')}" for level in levels)


def title(name: str) -> str:
    if usual := spoken().name(name):
        return usual[:1].upper() + usual[1:]
    spaced = name.replace("_", " ")
    return spaced[:1].upper() + spaced[1:] if spaced.islower() else spaced


def term(name: str) -> str:
    return spoken().name(name) or name


def said(text: str) -> str:
    return spoken().said(text)


def sentence(text: str) -> str:
    name = str(text.arguments.get("name")) if isinstance(text, Problem) else ""
    text = said(text)
    if name.isidentifier() and text.startswith(f"{name} "):
        text = title(name) + text.removeprefix(name)
    text = text if text.endswith((".", "?", "。", "\uff1f")) else _("{sentence}.", sentence=text)
    return isolated(text[:1].upper() + text[1:])


def figure(number: float, layout: str = ",") -> str:
    return spoken().digits(format(number, layout)).replace("-", "−")


def duration(seconds: float) -> str:
    if seconds >= 2 * 86400:
        return ngettext("{n} day", "{n} days", int(seconds // 86400))
    if seconds >= 2 * 3600:
        return _("{n:.0f} h", n=seconds // 3600)
    return (
        _("{n:.0f} min", n=seconds // 60) if seconds >= 120 else _("{n:.0f} s", n=max(seconds, 0))
    )


def local_time(time: str | float, layout: str = "full") -> str:
    """Show a message's or a Unix time in the hub's zone, which is also that of searches."""
    try:
        moment = parse_time(time) if isinstance(time, str) else datetime.fromtimestamp(time)
        moment = moment.astimezone()
    except (MessageError, ValueError, OverflowError, OSError):
        return str(time)
    day = spoken().day(moment.date(), with_year=layout != "without year")
    return _LAYOUTS[layout].format(day=day, moment=moment, zone=zone(moment))


def day(text: str) -> str:
    """Show a date that stands in a message. It is of no time zone."""
    try:
        return spoken().day(date.fromisoformat(text[:10]))
    except ValueError:
        return text


def zone(moment: datetime | None = None) -> str:
    """Name the hub's time zone, as in "CET (UTC+01:00)"."""
    local = moment or datetime.now().astimezone()
    name, offset = local.tzname() or "", f"UTC{local:%z}"
    offset = f"{offset[:6]}:{offset[6:8]}".removesuffix("+00:00")
    return f"{name} ({offset})" if name.isalpha() and name != "UTC" else offset
