"""MQTT discovery messages, by which Home Assistant shows a station as a device with sensors."""

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from nirmill_agent.protocol.results import Findings
from nirmill_agent.protocol.wire import Topic, encode
from nirmill_agent.results.rules import Rules

PREFIX = "homeassistant"


class _Sensor(NamedTuple):
    key: str
    name: str
    source: str
    template: str
    options: dict[str, Any]


def _of_scan(expression: str) -> str:
    """A probe decides nothing by itself, so it shows as unknown."""
    return f"{{% set found = {{}} if 'lot' in value_json else value_json %}}{{{{ {expression} }}}}"


def _of_lot(expression: str) -> str:
    found = "{% set lot = value_json.get('lot') or {} %}{% set found = lot.get('average', {}) %}"
    return f"{found}{{{{ {expression} }}}}"


_DIAGNOSTIC = {"entity_category": "diagnostic"}
_FIXED = (
    _Sensor("sample", "Sample", "latest", "{{ (value_json.sample or 'None')[:255] }}", {}),
    _Sensor("product", "Product", "latest", "{{ value_json.product }}", {}),
    _Sensor("status", "Scan status", "latest", "{{ value_json.status }}", {}),
    _Sensor("decision", "Decision", "latest", _of_scan("found.get('decision')"), {}),
    _Sensor("alarms", "Alarms", "health", "{{ value_json.alarms | count }}", _DIAGNOSTIC),
    _Sensor("backlog", "Backlog", "health", "{{ value_json.backlog }}", _DIAGNOSTIC),
)
_LOT = (
    _Sensor("lot", "Lot", "health", _of_lot("(lot.get('sample') or 'None')[:255]"), {}),
    _Sensor("lot_progress", "Lot progress", "health", _of_lot("lot.get('advice')"), {}),
    _Sensor("lot_decision", "Lot decision", "health", _of_lot("found.get('decision')"), {}),
)


def discovery(
    site: str, station: str, is_simulated: bool, products: Iterable[tuple[Rules, Findings]]
) -> dict[str, bytes]:
    """Return the payloads to publish, retained, by topic.

    ``products`` has each product's rules, and findings that show which parts its results have.
    """
    node = f"nirmill_{_identifier(site)}_{_identifier(station)}"
    # A broker's ACL names this level, so it must follow plainly from the names. Where two stations
    # could share it, the next level keeps them apart.
    level = re.sub(r"[^\w-]", "-", f"nirmill_{site}_{station}", flags=re.ASCII)
    own = "" if level == node else f"-{zlib.crc32(node.encode()):08x}"
    simulated = " (simulated)" if is_simulated else ""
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
        f"{PREFIX}/sensor/{level}/{sensor.key}{own}/config": encode(
            {
                "name": sensor.name,
                "unique_id": f"{node}_{sensor.key}",
                "state_topic": str(Topic(site, station, sensor.source)),
                "value_template": sensor.template,
                **sensor.options,
                **common,
            }
        )
        for sensor in (*_FIXED, *(sensor for each in products for sensor in _sensors_of(*each)))
    }


def _sensors_of(rules: Rules, example: Findings) -> Iterator[_Sensor]:
    """A value that cannot be trusted, or that the last product lacks, shows as unknown."""
    number = "part.value | round(4) if part.status == 'ok' else None"
    outcome = "part.limit.outcome if 'limit' in part else None"
    for name, part in example["values"].items():
        key, options = _identifier(name), {"state_class": "measurement"}
        options |= {"unit_of_measurement": part["unit"]} if part["unit"] else {}
        yield _Sensor(f"value_{key}", name, "latest", _part("values", name, number), options)
        yield _Sensor(f"limit_{key}", f"{name} limit", "latest", _part("values", name, outcome), {})
        if rules.lot:
            template = _of_lot("''") + _part("values", name, number, "found")
            yield _Sensor(f"lot_value_{key}", f"Lot {name}", "health", template, options)
    for name in example["authenticity"]:
        verdict = _part("authenticity", name, "part.verdict")
        yield _Sensor(f"verdict_{_identifier(name)}", f"{name} verdict", "latest", verdict, {})
    for name in example.get("identity", {}):
        identity = _part("identity", name, "part.identity if value_json.status == 'ok' else None")
        yield _Sensor(f"identity_{_identifier(name)}", name, "latest", identity, {})
    yield from _LOT if rules.lot else ()
    for field in ("grade", "bin") if rules.grades else ():
        expression = f"found.get('{field}')"
        if rules.lot:
            yield _Sensor(f"lot_{field}", f"Lot {field}", "health", _of_lot(expression), {})
        else:
            yield _Sensor(field, field.title(), "latest", _of_scan(expression), {})


def _part(section: str, name: str, expression: str, findings: str = "value_json") -> str:
    lookup = f"{findings}.get('{section}', {{}}).get({json.dumps(name, ensure_ascii=False)})"
    return f"{{% set part = {lookup} %}}{{{{ ({expression}) if part else None }}}}"


def _identifier(name: str) -> str:
    """Discovery topics allow few characters; a checksum keeps altered names distinct."""
    plain = re.sub(r"[^a-zA-Z0-9-]", "-", name)
    return name if plain == name else f"{plain}-{zlib.crc32(name.encode()):08x}"
