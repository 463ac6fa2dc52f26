"""Checks a station's message, and keeps whatever a newer station has added to it."""

from collections.abc import Iterable
from typing import Any

import msgspec

from nirmill_agent.hub.store.records.adding import PackedSpectrum
from nirmill_agent.mqtt import Subscription
from nirmill_agent.protocol.commands import Reply
from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.health import Health, Status
from nirmill_agent.protocol.lots import Lot
from nirmill_agent.protocol.results import Result, Spectrum
from nirmill_agent.protocol.wire import MessageError, Stream, Topic, decode, encode, parse_time
from nirmill_agent.records.rows import place_of
from nirmill_agent.records.sealed import seal_spectrum

STREAMS: dict[str, Stream] = {"result": "results", "event": "events", "lot": "lots"}
_SHAPES: dict[str, type] = {
    "result": Result,
    "spectrum": Spectrum,
    "event": Event,
    "lot": Lot,
    "health": Health,
    "status": Status,
    "reply": Reply,
}
#: Some brokers send a new client the retained ones of these, although it has not asked for them.
NOT_FOR_THE_HUB = ("receipt", "cmd", "latest")
_SPECTRUM_FIELDS = Spectrum.__required_keys__ | Spectrum.__optional_keys__
# Wide enough for any wrong clock, and clear of the calendar's ends, where sums overflow.
_YEARS = range(1900, 9000)
_MAX_TIME_CHARACTERS = 40


def subscriptions(sites: Iterable[str] | None) -> list[Subscription]:
    return [
        Subscription(str(Topic(site, "+", kind, "+" if kind == "reply" else None)))
        for site in sorted(sites or ["+"])
        for kind in _SHAPES
    ]


def checked(topic: Topic, payload: bytes) -> Any:
    """Return the message. A result, event or lot has every field that it was sent with."""
    if topic.kind not in _SHAPES:
        raise MessageError("foreign_message", "the hub takes no such messages")
    body: Any = decode(payload, _SHAPES[topic.kind])
    # The broker's ACL confines a station to its topics; this confines it to its own name.
    if topic.kind != "reply" and (body["site"], body["station"]) != topic[:2]:
        raise MessageError("wrong_origin", "it names another station than its topic does")
    places = [body[name] for name in ("was", "corrects", "correction") if name in body]
    for moment in (body.get("time"), body.get("opened"), *(place["time"] for place in places)):
        if moment and not _is_plausible(moment):
            raise MessageError("implausible_time", "no clock shows {moment}", moment=moment)
    return decode(payload, dict[str, Any]) if topic.kind in STREAMS else body


def packed(spectrum: Spectrum, payload: bytes) -> tuple[PackedSpectrum, object]:
    """Return what is stored, and the station's former name if the spectrum has one."""
    fields = decode(payload, dict[str, msgspec.Raw])
    others = {
        name: decode(bytes(fields[name]), object) for name in fields.keys() - _SPECTRUM_FIELDS
    }
    stored = seal_spectrum(spectrum), encode(others).decode() if others else None
    key = place_of("results", spectrum), spectrum["time"]
    return PackedSpectrum(*key, *stored), others.get("formerly")


def _is_plausible(moment: str) -> bool:
    return len(moment) <= _MAX_TIME_CHARACTERS and parse_time(moment).year in _YEARS
