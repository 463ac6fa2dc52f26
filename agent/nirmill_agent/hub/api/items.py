"""What the API and the webhooks send. These types are also the OpenAPI description's schemas."""

from datetime import UTC, datetime
from typing import Any, NotRequired, TypedDict

from nirmill_agent.hub.store.stations import StationRecord
from nirmill_agent.protocol.health import Health
from nirmill_agent.protocol.results import Correction, Event, Lot, Result
from nirmill_agent.protocol.wire import Count, Origin, Seq, Stream, Text, Time, timestamp
from nirmill_agent.records.rows import Row


class ResultItem(Result):
    """A result under its present "sample" id. Of those with one "id", the highest "revision" holds.

    It comes again, as a new revision, when its id is corrected, and when it no longer "holds"
    because its scan was judged again under another product.
    """

    id: str
    revision: Seq
    holds: bool
    corrections: list[Correction]


class LotItem(Lot):
    """One revision of a lot. It "holds" unless the hub has a later one."""

    holds: bool


class EventItem(Event):
    """An alarm, its end, or another happening at a station."""

    id: str


class StationItem(Origin):
    """A station's last "health", and its "latest" sample. "awaited" results have yet to arrive."""

    online: bool
    heard: Time | None
    awaited: Count
    warnings: list[str]
    health: Health | None
    latest: ResultItem | None


class _Feed(TypedDict):
    next: str | None
    damaged: NotRequired[Count]


class ResultPage(_Feed):
    """Pass "next" as "after". When it is null there is nothing new: keep the last one."""

    items: list[ResultItem]


class LotPage(_Feed):
    """Pass "next" as "after". When it is null there is nothing new: keep the last one."""

    items: list[LotItem]


class EventPage(_Feed):
    """Pass "next" as "after". When it is null there is nothing new: keep the last one."""

    items: list[EventItem]


class StationPage(TypedDict):
    """Pass "next" as "after". It is null on the last page."""

    items: list[StationItem]
    next: str | None


class NextLoad(TypedDict):
    """The id, and perhaps the product and tags, for a station's next scans.

    With "retest", they replace the result of this id's newest lot.
    """

    sample: Text
    product: NotRequired[Text]
    tags: NotRequired[dict[str, str]]
    retest: NotRequired[bool]


class NewTags(TypedDict):
    """Tags for a lot, named in "sample" by its key or its id. An empty value removes a tag."""

    sample: Text
    tags: dict[str, str]


class LotCorrection(TypedDict):
    """The right "sample" id or "product" for a "lot", which is named by its key or its id."""

    lot: Text
    sample: NotRequired[Text]
    product: NotRequired[Text]
    why: Text


class Accepted(TypedDict):
    """ "repeat" says that the station had the load already. "lot" is the path of its lot."""

    message: str
    repeat: bool
    lot: str


class Pending(TypedDict):
    """The load is at the station, and has no closed lot yet."""

    pending: str


class Problem(TypedDict):
    """The "code" stays when the words change."""

    error: str
    code: str


def item(stream: Stream, row: Row) -> Any:
    """The ids come from the station, so a restored or second hub gives the same ones."""
    message = row.message
    journal = "{site}/{station}/{journal}".format_map(message)
    if stream == "events":
        return message | {
            "id": f"{journal}/{message['number'] or message['code']}/{message['time']}"
        }
    shown = row.shown | {"holds": row.holds, "replayed": bool(message.get("history"))}
    if stream == "lots":
        return shown
    return shown | {
        "id": f"{journal}/{message['seq']}/{message['time']}",
        "revision": len(row.corrections) + (1 if row.holds else 2),
        "corrections": [event["correction"] for event in row.corrections],
    }


def station_item(station: StationRecord) -> StationItem:
    return StationItem(
        site=station.site,
        station=station.name,
        online=station.online,
        heard=timestamp(datetime.fromtimestamp(station.heard, UTC)) if station.heard else None,
        awaited=station.awaited,
        warnings=list(station.warnings.values()),
        health=station.health,
        latest=station.latest and item("results", station.latest),
    )
