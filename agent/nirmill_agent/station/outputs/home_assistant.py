"""MQTT discovery messages, by which Home Assistant shows a station as a device with sensors."""

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from nirmill_agent.model.card import Card
from nirmill_agent.protocol.wire import Topic, encode

PREFIX = "homeassistant"


class _Sensor(NamedTuple):
    key: str
    name: str
    source: str
    template: str
    options: dict[str, Any]


_DIAGNOSTIC = {"entity_category": "diagnostic"}
_FIXED = (
    _Sensor("sample", "Sample", "latest", "{{ (value_json.sample or 'None')[:255] }}", {}),
    _Sensor("product", "Product", "latest", "{{ value_json.product }}", {}),
    _Sensor("status", "Scan status", "latest", "{{ value_json.status }}", {}),
    _Sensor("alarms", "Alarms", "health", "{{ value_json.alarms | count }}", _DIAGNOSTIC),
    _Sensor("backlog", "Backlog", "health", "{{ value_json.backlog }}", _DIAGNOSTIC),
)


def discovery(site: str, station: str, cards: Iterable[Card]) -> dict[str, bytes]:
    """Return the payloads to publish, retained, by topic, for a station with these models."""
    cards = list(cards)
    node = f"nirmill_{_identifier(site)}_{_identifier(station)}"
    simulated = " (simulated)" if any(card["simulated"] for card in cards) else ""
    common = {
        "device": {
            "identifiers": [node],
            "name": f"{site} {station}{simulated}",
            "model": "nirmill station",
        },
        "availability_topic": str(Topic(site, station, "status")),
        "availability_template": "{{ value_json.status }}",
    }
    return {
        f"{PREFIX}/sensor/{node}/{sensor.key}/config": encode(
            {
                "name": sensor.name,
                "unique_id": f"{node}_{sensor.key}",
                "state_topic": str(Topic(site, station, sensor.source)),
                "value_template": sensor.template,
                **sensor.options,
                **common,
            }
        )
        for sensor in (*_FIXED, *(sensor for card in cards for sensor in _sensors_of(card)))
    }


def _sensors_of(card: Card) -> Iterator[_Sensor]:
    """A value that cannot be trusted, or that the last product lacks, shows as unknown."""
    for target, details in card["targets"].items():
        unit = {"unit_of_measurement": details["unit"]} if details["unit"] else {}
        yield _Sensor(
            f"value_{_identifier(target)}",
            target,
            "latest",
            _template("values", target, "part.value | round(4) if part.status == 'ok' else None"),
            {"state_class": "measurement", **unit},
        )
        outcome = _template("values", target, "part.limit.outcome if 'limit' in part else None")
        yield _Sensor(f"limit_{_identifier(target)}", f"{target} limit", "latest", outcome, {})
    if "authenticity" in card:
        name = card["authenticity"]["name"]
        verdict = _template("authenticity", name, "part.verdict")
        yield _Sensor(f"verdict_{_identifier(name)}", f"{name} verdict", "latest", verdict, {})


def _template(section: str, name: str, expression: str) -> str:
    lookup = f"value_json['{section}'].get({json.dumps(name, ensure_ascii=False)})"
    return f"{{% set part = {lookup} %}}{{{{ ({expression}) if part else None }}}}"


def _identifier(name: str) -> str:
    """Discovery topics allow few characters; a checksum keeps altered names distinct."""
    plain = re.sub(r"[^a-zA-Z0-9-]", "-", name)
    return name if plain == name else f"{plain}-{zlib.crc32(name.encode()):08x}"
