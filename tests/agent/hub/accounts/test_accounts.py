"""Roles, sites and sessions, on a real hub with two sites."""

import csv
import io
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nirmill_agent.hub.accounts.directory import COMMAND_LINE, Directory
from nirmill_agent.hub.accounts.sessions import Sessions
from nirmill_agent.hub.store import accounts, audit
from nirmill_agent.hub.store.database import Location, Store
from nirmill_agent.hub.store.upkeep.opening import open_store
from nirmill_agent.hub.web.pages import MODULES
from tests.support.hub import health, result, spectrum
from tests.support.pages import PASSWORD, Visitor, lot, served_hub
from tests.support.tools import wait_until

SOUTH = {"site": "south-mill", "station": "secret-line"}
ADDRESSES = [
    *(("GET", page.path) for module in MODULES for page in module.routes.pages),
    *(("GET", f"/live/{page.name}") for module in MODULES for page in module.routes.pages),
    *((min(each.methods), each.path) for module in MODULES for each in module.routes.others),
]
PARAMS = SOUTH | {"id": 2, "number": 1, "digest": "0", "format": "csv", "command": "scan"}
PARAMS |= {"place": "0", "value": 1, "job": 1, "kind": "check", "model": "0", "which": "0"}
PARAMS |= {"key": "lot-T1", "bin": 4}


on_sqlite_only = pytest.mark.parametrize("hub", ["sqlite"], indirect=True)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def hub(request, tmp_path_factory):
    with served_hub(request, tmp_path_factory) as (running, send), Visitor(running) as local:
        secret = SOUTH | {"sample": "secret-id", "product": "secret"}
        for count, changes in enumerate(({}, secret), 1):
            for make in (health, result, spectrum, lot):
                send(make(1) | changes)
            wait_until(lambda count=count: local.get(f"/lots/{count}").is_success)
        local.post("/lots/2/certificate")
        assert "manager of all sites" in local.submit("/users/add", name="x", role="viewer")
        assert "account first" in local.submit("/users/token", name="x", role="viewer")
        assert "Sign in" in local.submit(
            "/users/add", name="Ada", role="manager", password=PASSWORD
        )
        yield running


@pytest.fixture(scope="module")
def directory(hub):
    with Store(Location.of(hub.source)) as store:
        yield Directory(store, COMMAND_LINE)


@pytest.fixture
def signed_in(hub, directory, request):
    def make(role, *sites):
        name = f"{role}-{len(directory.listed())}-{time.time_ns()}"
        directory.add_person(name, role, sites, PASSWORD)
        visitor = Visitor(hub)
        request.addfinalizer(visitor.close)
        assert visitor.sign_in(name.upper()).status_code == 303
        visitor.name = name
        return visitor

    return make


def first_answer(visitor, method, pattern):
    """The status and text; of a stream, its first event."""
    query = PARAMS if pattern.startswith("/live/") else {}
    with visitor.stream(method, pattern.format_map(PARAMS), params=query, json={}) as answer:
        if "event-stream" in answer.headers["content-type"] if answer.is_success else False:
            return 200, next(line for line in answer.iter_lines() if line.startswith("data"))
        return answer.status_code, answer.read().decode()


def test_every_address_needs_an_account(hub):
    with Visitor(hub) as stranger, Visitor(hub, headers={"Authorization": "Bearer x"}) as guesser:
        for address in ADDRESSES:
            assert first_answer(stranger, *address)[0] == 401, address
            assert first_answer(guesser, *address)[0] == 401, address
        assert stranger.sign_in("A\0da", "\0").status_code == 401


def test_each_role_reaches_only_its_own(signed_in):
    def refused(role):
        visitor = signed_in(role)
        tried = [address for address in ADDRESSES if "account" not in address[1]]
        return {path for method, path in tried if first_answer(visitor, method, path)[0] == 403}

    for_managers = refused("operator")
    assert {
        "/users",
        "/users/add",
        "/audit",
        "/sites/{site}",
        "/lots/{id}/certificate",
    } < for_managers
    assert refused("viewer") - for_managers == {
        "/stations/{site}/{station}/{command}",
        "/stations/{site}/{station}/failures/seen",
        "/failures/{site}/{station}",
        "/bins/{site}/{bin}/emptied",
    }
    assert refused("manager") == set()


def test_nothing_of_another_site_reaches_a_limited_account(hub, signed_in):
    everywhere, north = signed_in("manager"), signed_in("manager", "north-mill")
    tried = [address for address in ADDRESSES if address[1] != "/account/password"]
    assert sum("secret" in first_answer(everywhere, *address)[1] for address in tried) >= 14
    for address in tried:
        assert not re.search("secret|south-mill", first_answer(north, *address)[1]), address
    for path in ("/live/record?id=2", "/live/lot?id=2"):
        assert "gone" in north.get(path).text
    for query in ("sample=secret", "station=south-mill/secret-line", "spectra=1"):
        assert "secret" not in north.get(f"/history.csv?{query}").text
    assert "00001" in north.read("/history")


def test_a_limited_manager_cannot_reach_beyond_the_own_sites(signed_in, directory):
    north = signed_in("manager", "north-mill")
    assert "no account or token named" in north.submit("/users/remove", name="Ada")
    assert "do not manage" in north.submit(
        "/users/token", name="t", role="viewer", sites="south-mill"
    )
    assert "your own account" in north.submit("/users/rights", name=north.name, role="manager")
    north.submit("/users/token", name="north-wall", role="viewer", sites="")
    assert directory.named("north-wall").sites == {"north-mill"}


@pytest.mark.parametrize("ending", ["sign out", "removal", "new password"])
def test_a_session_ends_at_once_for_its_old_cookie_and_its_streams(
    hub, signed_in, directory, ending
):
    visitor = signed_in("operator")
    with (
        Visitor(hub, cookies=dict(visitor.cookies)) as copy,
        copy.stream("GET", "/live/fleet") as live,
    ):
        lines = live.iter_lines()
        next(line for line in lines if "intake-1" in line)
        assert copy.get("/history").headers["Cache-Control"] == "no-store"
        {
            "sign out": lambda: visitor.post("/logout"),
            "removal": lambda: directory.remove(visitor.name),
            "new password": lambda: directory.set_password(visitor.name, "another password"),
        }[ending]()
        assert copy.get("/history.csv").status_code == 401
        assert copy.post("/stations/north-mill/intake-1/scan", json={}).status_code == 401
        assert "event: gone" in list(lines)


def test_people_change_their_own_password(hub, signed_in):
    visitor, change = signed_in("viewer"), {"password": "mühle & co"}
    assert "is changed" in visitor.submit("/account/password", present=PASSWORD, **change)
    assert visitor.get("/").is_success
    assert "was wrong" in visitor.submit("/account/password", present="wrong", password=PASSWORD)
    assert "differ" in visitor.submit("/account/password", present="x", again="other", **change)
    visitor.post("/account/password", data={"present": "wrong", "password": PASSWORD})
    visitor.post("/logout")
    assert visitor.sign_in(visitor.name, "mu\u0308hle & co").status_code == 303
    assert "was wrong" not in visitor.read("/")


@on_sqlite_only
def test_a_mistyped_site_is_refused_unless_it_is_said_to_be_new(hub, signed_in, command):
    manager, person = signed_in("manager"), {"role": "viewer", "password": PASSWORD}
    assert "did you mean north-mill" in manager.submit(
        "/users/add", name="a", sites="nrth", **person
    )
    assert "Added b" in manager.submit(
        "/users/add", name="b", sites="east", new_site="on", **person
    )
    model = {"site": "north-mil", "product": "rye"}
    assert "did you mean north-mill" in manager.submit("/calibrations", **model)
    model |= {"site": "north-mill", "station": "intake1"}
    assert "choose intake-1" in manager.submit("/calibrations", **model)
    slip = ("token", "--site", "North-Mil", "--data-dir", hub.data)
    assert "--new-site" in command.refused(*slip)
    assert command(*slip, "--new-site").stdout.startswith("nirmill_")


@on_sqlite_only
def test_the_audit_log_is_searched_by_words_in_any_case(hub, signed_in, directory):
    directory.add_token("Ülker علی\u200cرضا", "viewer", ())
    manager = signed_in("manager")
    found = manager.get("/audit", params={"q": "ADDED ülker"}).text
    assert (found.count("<tr><td"), "\u2067علی\u200cرضا\u2069: viewer" in found) == (1, True)
    assert "No entry" in manager.read("/audit?q=removed+ülker")


@on_sqlite_only
def test_a_guesser_is_slowed_and_locks_nobody_out(hub, signed_in):
    victim = signed_in("viewer")
    victim.post("/logout")

    def guess(number):
        with Visitor(hub) as guesser:
            return guesser.sign_in(victim.name, f"guess {number}").status_code

    began = time.monotonic()
    with ThreadPoolExecutor(12) as pool:
        guesses = [pool.submit(guess, number) for number in range(12)]
        wait_until(lambda: any(each.done() and each.result() == 429 for each in guesses))
        assert victim.sign_in(victim.name).status_code == 303
        signed_in("viewer")
    assert time.monotonic() - began >= [each.result() for each in guesses].count(401) > 0
    with Visitor(hub) as elsewhere:
        assert elsewhere.sign_in(victim.name).status_code == 303


def test_a_wall_display_signs_in_with_a_viewers_token_only(hub, signed_in, directory):
    page = signed_in("manager").post("/users/token", data={"name": "wall", "role": "viewer"})
    address = re.search(r'value="(http[^"]+)"', page.text)[1]
    strong = directory.add_token("erp", "manager", ())
    with Visitor(hub) as wall:
        assert wall.get(f"/display?token={strong}").status_code == 401
        assert wall.get("/users", headers={"Authorization": f"Bearer {strong}"}).status_code == 403
        assert wall.get(f"{address}&next=/history").headers["Location"] == "/history"
        assert "Scan now" not in wall.read("/stations/north-mill/intake-1")
        directory.remove("wall")
        assert wall.get("/").status_code == 401


def test_the_log_names_who_did_it_and_holds_no_secret(hub, signed_in):
    manager = signed_in("manager")
    token = re.search(
        r"nirmill_[\w-]{40,}",
        manager.post("/users/token", data={"name": "<b>", "role": "viewer"}).text,
    )[0]
    log = manager.read("/audit")
    assert f"{manager.name} added account <b>: viewer token for all sites" in log
    assert "local user issued certificate south-mill-000001" in log
    with Store(Location.of(hub.source)) as store, store.reading() as view:
        tables = (accounts.accounts, accounts.sessions, audit.audit_log)
        stored = str([view.connection.execute(table.select()).all() for table in tables])
    assert "$argon2id$" in stored
    assert not any(secret in stored + hub.log.read_text() for secret in (PASSWORD, token))


def test_the_commands_manage_accounts(command, tmp_path, monkeypatch):
    where = ("--data-dir", tmp_path / "new")
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{PASSWORD}\nshort\n{PASSWORD}\n"))
    command("user", "add", "Zoë", "--role", "operator", "--site", "a", "--site", "b", *where)
    assert "at least 8" in command.refused("user", "add", "bo", *where)
    assert "already" in command.refused("user", "add", "ZOE\u0308", *where)
    assert command("token", "erp", *where).stdout.startswith("nirmill_")
    command("user", "change", "zoë", "--role", "manager", *where)
    listed = list(csv.reader(command("user", "list", *where).stdout.splitlines()))
    assert listed[1:] == [["erp", "token", "viewer", ""], ["Zoë", "person", "manager", "a;b"]]
    assert "first remove erp, Zoë" in command.refused("user", "open", *where)
    assert "no account" in command.refused("user", "remove", "bo", *where)
    assert "holds no" in command.refused("user", "list", "--data-dir", tmp_path / "mistyped")


def test_a_script_without_a_password_gets_one(command, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    password = command("user", "add", "ada", "--data-dir", tmp_path).stdout.strip()
    command.refused("user", "add", "ada", "--data-dir", tmp_path)
    with Store(Location(tmp_path)) as store:
        assert Sessions(store, is_exposed=False).sign_in("ada", password)


def test_a_token_closes_everything_and_its_removal_opens_nothing(mosquitto, new_hub, command):
    hub = new_hub(mosquitto.url).start().serving()
    with Visitor(hub) as stranger:
        assert stranger.get("/lots.csv").status_code == 200
        command("token", "erp", "--site", "north-mill", "--data-dir", hub.data)
        assert {first_answer(stranger, *address)[0] for address in ADDRESSES} == {401}
        assert "nirmill user add" in stranger.read("/login")
        command("user", "remove", "erp", "--data-dir", hub.data)
        assert stranger.get("/lots.csv").status_code == 401
        command("user", "open", "--data-dir", hub.data)
        assert stranger.get("/lots.csv").status_code == 200


def test_the_shared_password_is_refused_and_not_ignored(command, tmp_path, monkeypatch):
    monkeypatch.setenv("NIRMILL_DASHBOARD_PASSWORD", PASSWORD)
    assert "nirmill user add" in command.refused("hub", "--data-dir", tmp_path)


def test_a_restored_hub_lets_nobody_in_until_its_accounts_are_confirmed(
    location, mosquitto, new_hub, command, tmp_path
):
    with open_store(location) as store:
        directory = Directory(store, COMMAND_LINE)
        directory.add_person("Ada", "manager", (), PASSWORD)
        tokens = {name: directory.add_token(name, "viewer", ()) for name in ("erp", "leaked")}
        command("backup", location.url or location.folder, "-o", tmp_path / "restored")
        directory.remove("leaked")
        assert Sessions(store, is_exposed=False).of_token(tokens["erp"])
    hub = new_hub(mosquitto.url, name="restored").start().serving()
    assert "nirmill user confirm" in hub.log.read_text()

    def answer(name):
        return visitor.get("/api/v1/lots", headers={"Authorization": f"Bearer {tokens[name]}"})

    with Visitor(hub) as visitor:
        for refused in (answer("erp"), answer("leaked"), visitor.sign_in("Ada")):
            assert (refused.status_code, "nirmill user confirm" in refused.text) == (401, True)
        assert visitor.get(f"/display?token={tokens['erp']}").status_code == 401
        command("user", "remove", "leaked", "--data-dir", hub.data)
        assert command("user", "confirm", "--data-dir", hub.data).stderr.count("confirmed") == 2
        assert [answer(name).status_code for name in tokens] == [200, 401]
        assert visitor.sign_in("Ada").status_code == 303
        assert "confirmed restored accounts Ada, erp" in visitor.read("/audit")
