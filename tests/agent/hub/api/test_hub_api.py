"""The API of a real hub, with every answer held to the OpenAPI description that the hub serves."""

import re
from datetime import timedelta

import httpx
import jsonschema

from nirmill_agent.hub.accounts.directory import COMMAND_LINE, Directory
from nirmill_agent.hub.store.database import Location
from nirmill_agent.hub.store.upkeep.opening import open_store
from nirmill_agent.protocol.wire import timestamp
from tests.support.hub import result
from tests.support.hub_records import START, correction, deliver, fill, lot, place_of
from tests.support.intake import intake
from tests.support.tools import wait_until

STATION = "/stations/north-mill/intake-1"


class Client:
    def __init__(self, hub, store, role="viewer", sites=()):
        name = " ".join([role, *sites])
        token = Directory(store, COMMAND_LINE).add_token(name, role, sites)
        self.headers, self._url = {"Authorization": f"Bearer {token}"}, hub.url
        self.description = httpx.get(f"{hub.url}/api/v1/openapi.json", trust_env=False).json()
        self._http = httpx.Client(trust_env=False, timeout=60)

    def call(self, path, status=200, put=None, post=None, **query):
        method = "put" if put else "post" if post else "get"
        url = f"{self._url}/api/v1{path.removeprefix('/api/v1')}"
        answer = self._http.request(
            method, url, params=query or None, json=put or post, headers=self.headers
        )
        assert status in (None, answer.status_code), answer.text
        [operation] = [
            operations[method]
            for pattern, operations in self.description["paths"].items()
            if re.fullmatch(re.sub(r"{\w+}", "[^/]+", pattern), answer.url.path)
        ]
        if answer.is_success:
            assert set(answer.url.params) <= {each["name"] for each in operation["parameters"]}
        content = operation["responses"][str(answer.status_code)]["content"]
        schema = content[answer.headers["content-type"]]["schema"]
        jsonschema.Draft202012Validator(
            schema | {"components": self.description["components"]}
        ).validate(answer.json())
        return answer.json()

    def poll(self, path, after="", **query):
        """Follow ``next``; return the items, and the cursor to keep."""
        found = []
        while True:
            page = self.call(path, after=after, **query)
            found += page["items"]
            if page["next"] is None:
                return found, after
            after = page["next"]


def test_a_poller_sees_everything_once_and_only_its_own_sites(
    store, new_hub, mosquitto, database_options
):
    fill(store, 60, stations=2)
    hub = new_hub(mosquitto.url, *database_options).start().serving()
    api, limited = Client(hub, store), Client(hub, store, sites=["mill-1"])
    first, cursor = api.poll("/results", limit=25)
    assert [item["sample"] for item in first[:2]] == ["T0000000", "T0000001"]
    assert len({item["id"] for item in first}) == len(first) == 60
    assert api.poll("/results", cursor) == ([], cursor)

    late = result(1, time=timestamp(START - timedelta(days=400)))
    again = result(31, site="mill-1", station="line-1", history=True)
    again["corrects"] = place_of(first[1]) | {"by": "lab", "why": "it was wheat"}
    for message in (late, correction(1, first[0], "T-0"), again, late, lot(1), lot(2, revision=2)):
        deliver(store, message)
    news, cursor = api.poll("/results", cursor)
    assert [(item["sample"], item["revision"], item["holds"]) for item in news] == [
        ("00001", 1, True),
        ("T-0", 2, True),
        ("00031", 1, True),
        ("T0000001", 2, False),
    ]
    assert (news[1]["id"], news[1]["corrections"][0]["old_sample"]) == (first[0]["id"], "T0000000")
    lots, _ = api.poll("/lots", station="north-mill/intake-1")
    assert [(item["revision"], item["holds"]) for item in lots] == [(1, False), (2, True)]

    def count(path="/results", client=api, **query):
        return len(client.poll(path, **query)[0])

    assert (count(product="rye"), count(decision="fail"), count(sample="t0000000")) == (30, 2, 1)
    assert count(since="2025-01-01T01:10:00+01:00", until="2025-01-01T00:20:00Z") == 20
    assert (count(until="2024-06-01"), count("/events"), count("/stations", limit=1)) == (1, 1, 3)
    assert count("/stations", site="mill-1", product="wheat", decision="pass") == 1
    for path in ("/results", "/lots", "/stations"):
        assert {item["site"] for item in limited.poll(path)[0]} == {"mill-1"}
    assert count("/events", limited) == count(client=limited, site="mill-0") == 0
    limited.call(f"{STATION}/lot", 404, sample="T1")

    wrong = {"sampel": "T1", "sample": " ", "limit": "1001", "after": "x", "decision": "ok"}
    for name, value in (wrong | {"since": "2025-01-01T00:00:00"}).items():
        assert name in api.call("/results", 400, **{name: value})["error"]
    api.call(f"{STATION}/next", 403, put={"sample": "T1"})
    api.headers = {}
    api.call("/results", 401)


def test_a_weighbridge_names_a_load_and_gets_its_lot(new_hub, new_station, mosquitto):
    hub = new_hub(mosquitto.url).start().serving()
    station = intake(new_station(mosquitto.url, remote_commands=True), [14])
    with open_store(Location(hub.data)) as store:
        api = Client(hub, store, "operator")
        yesterday = timestamp(START)
        deliver(store, lot(1, sample="T7", journal="earlier", time=yesterday, opened=yesterday))

    wait_until(
        lambda: [
            each for each in api.call("/stations", station="intake-1")["items"] if each["health"]
        ]
    )
    load = {"sample": "T7", "product": "wheat", "tags": {"supplier": "Acme", "tonnes": "27.5"}}
    path = api.call(f"{STATION}/next", put=load)["lot"]
    api.call(f"{STATION}/lot", 404, sample="T6")
    api.call(f"{STATION}/lot", 202, sample="T6", since=timestamp())
    for _ in range(3):
        assert "pending" in api.call(path, 202), "the truck's lot of another day is not this one"
        api.call(f"{STATION}/next", put=load)
        station.scan()
    found = wait_until(lambda: (answer := api.call(path, None)).get("id") and answer)
    assert (found["scans"], found["grade"], found["tags"]) == ([1, 2, 3], "A", load["tags"])

    api.call(f"{STATION}/next", put={"sample": "T8"})
    repeated = api.call(f"{STATION}/next", put=load)
    assert (repeated["repeat"], station.health()["sample"]) == (True, "T8")
    assert api.call(repeated["lot"]) == found
    assert "no product" in api.call(f"{STATION}/next", 409, put=load | {"product": "x"})["error"]
    assert (
        "prodcut" in api.call(f"{STATION}/next", 400, put={"sample": "T9", "prodcut": "x"})["error"]
    )
    api.call("/stations/north-mill/absent/next", 404, put=load)
    assert hub.query("SELECT who FROM audit_log WHERE action = 'sent label' LIMIT 1") == [
        ("operator",)
    ]
    station.stop()
    wait_until(lambda: not api.call("/stations", station="intake-1")["items"][0]["online"])
    api.call(f"{STATION}/next", 503, put=load)


def test_a_lots_path_keeps_to_its_visit_through_tags_corrections_and_retests(
    new_hub, new_station, mosquitto
):
    hub = new_hub(mosquitto.url).start().serving()
    station = intake(new_station(mosquitto.url, remote_commands=True), [9] * 3 + [14] * 6)
    with open_store(Location(hub.data)) as store:
        api = Client(hub, store, "operator")
    wait_until(lambda: any(each["health"] for each in api.call("/stations")["items"]))

    def polled(path, *fields):
        found = wait_until(lambda: (answer := api.call(path, None)).get("id") and answer)
        return [found[name] for name in fields]

    def visit(**load):
        path = api.call(f"{STATION}/next", put={"sample": "T7", **load})["lot"]
        api.call(path, 202)
        for _ in range(3):
            station.scan()
        return path

    gross = {"ticket": "1", "tonnes": "41"}
    first, second = visit(tags=gross), visit(tags={"ticket": "2"})
    assert polled(first, "scans") + polled(second, "scans") == [[1, 2, 3], [4, 5, 6]]
    [key] = polled(first, "id")
    tagged = api.call(f"{STATION}/tag", post={"sample": key, "tags": {"tonnes": "27,5"}})
    assert api.call(f"{STATION}/next", put={"sample": "T7", "tags": gross})["repeat"]
    assert polled(tagged["lot"], "tags") == [gross | {"tonnes": "27.5"}]
    api.call(f"{STATION}/tag", 400, post={"sample": key, "tags": {"tonnes": "2400417"}})

    right = {"sample": "T17", "why": "misread"}
    assert "2 lots fit" in api.call(f"{STATION}/correct", 409, post=right | {"lot": "T7"})["error"]
    renamed = api.call(f"{STATION}/correct", post=right | {"lot": key})
    assert polled(renamed["lot"], "sample", "decision") == ["T17", "fail"]
    assert polled(visit(sample="T17", retest=True), "id", "decision") == [key, "pass"]
    assert polled(first, "scans") + polled(second, "scans") == [[7, 8, 9], [4, 5, 6]]
    assert hub.query("SELECT sample, tonnes FROM report_lots ORDER BY sample") == [
        ("T17", 27.5),
        ("T7", None),
    ]


def test_an_id_never_gives_the_lot_that_had_it_by_mistake(new_hub, new_station, mosquitto):
    hub = new_hub(mosquitto.url).start().serving()
    station = intake(new_station(mosquitto.url, remote_commands=True), [9] * 3 + [14] * 3)
    with open_store(Location(hub.data)) as store:
        api = Client(hub, store, "operator")
    wait_until(lambda: any(each["health"] for each in api.call("/stations")["items"]))

    def closed(path, **query):
        return wait_until(lambda: (answer := api.call(path, None, **query)).get("id") and answer)

    def rename(found, sample):
        change = {"lot": found["id"], "sample": sample, "why": "misread"}
        return closed(api.call(f"{STATION}/correct", post=change)["lot"])

    visits = []
    for ticket in "12":
        path = api.call(f"{STATION}/next", put={"sample": "T7", "tags": {"ticket": ticket}})["lot"]
        for _ in range(3):
            station.scan()
        visits.append(closed(path))
    rename(visits[1], "T17")
    assert [closed(f"{STATION}/lot", sample=it)["decision"] for it in ("t7", "T17")] == [
        "fail",
        "pass",
    ]
    rename(visits[0], "T1")
    api.call(f"{STATION}/lot", 404, sample="T7")
