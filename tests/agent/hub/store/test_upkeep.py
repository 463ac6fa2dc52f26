"""Upgrades, backups, the move to PostgreSQL, and the views."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import inspect, text

from nirmill_agent.folder_lock import occupying
from nirmill_agent.hub.accounts.sessions import Sessions
from nirmill_agent.hub.store import delivery, processes
from nirmill_agent.hub.store.calibrations import jobs
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.database import Location, Store, StoreError, View
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.store.records.search import Listing
from nirmill_agent.hub.store.upkeep import copying
from nirmill_agent.hub.store.upkeep.opening import mark_as_used, open_store
from nirmill_agent.records.rows import single_key
from nirmill_drivers.errors import InputError
from tests.released.make import PASSWORD
from tests.support.cli import rows
from tests.support.deployment import CHECKOUT
from tests.support.hub import measurement, result, spectrum
from tests.support.hub_records import correction, deliver, event, fill, lot, place_of
from tests.support.journal import flip

RELEASED = CHECKOUT / "tests/released"
KILLED_HALFWAY = """
import os, sys, sqlalchemy
from nirmill_agent.hub.store.database import Location
from nirmill_agent.hub.store.upkeep.opening import open_store

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def kill(connection, cursor, statement, *_):
    if statement.startswith("INSERT INTO events"):
        os.kill(os.getpid(), 9)

open_store(Location.of(sys.argv[1]))
"""
of_format_2 = pytest.mark.parametrize("released", ["0.2.0"], indirect=True)


@pytest.fixture(params=["0.1.0", "0.2.0"])
def released(request, tmp_path):
    return Location(shutil.copytree(RELEASED / request.param / "hub", tmp_path / "released"))


def sql(location, statement):
    with closing(sqlite3.connect(location.file)) as database, database:
        return database.execute(statement).fetchall()


def shape(location):
    with Store(location) as store, store.reading() as view:
        tables = inspect(view.connection)
        return {
            name: [c["name"] for c in tables.get_columns(name)] for name in tables.get_table_names()
        }


def samples(store, **wanted):
    with store.reading() as view:
        return [row.sample for row in Listing(view, ["results"], search.Search(**wanted)).rows()]


def hub_with(folder, *seqs):
    with open_store(Location(folder)) as store:
        deliver(store, *(make(seq) for seq in seqs for make in (result, spectrum)))
    return folder


def test_an_upgrade_gives_the_tables_of_a_new_hub_and_leaves_the_old_file(released, tmp_path):
    (kept := tmp_path / "kept.db").hardlink_to(released.file)
    content = kept.read_bytes()
    killed = subprocess.run([sys.executable, "-c", KILLED_HALFWAY, released.folder])
    assert (killed.returncode, released.file.read_bytes()) == (-9, content)
    with open_store(released) as store:
        deliver(store, result(1))
        assert sorted(samples(store)) == ["00000", "00001", "00002", "00003", "00417"]
        assert sorted(samples(store, sample="00001")) == ["00001", "00417"]
    assert kept.read_bytes() == content
    assert shape(released) == shape(Location(hub_with(tmp_path / "new")))
    assert [file.name for file in released.folder.iterdir()] == ["hub.db"]


def test_a_folder_is_not_upgraded_under_a_running_hub(released):
    with occupying(released.folder, "hub"), pytest.raises(InputError, match="already running"):
        open_store(released)


@of_format_2
def test_an_upgrade_keeps_ids_cursors_identity_and_accounts(released):
    listed = sql(released, "SELECT stream, position, record FROM catalog ORDER BY 1, 2")
    [(identity,)] = sql(released, "SELECT identity FROM counters")
    views = [f"SELECT * FROM report_{name} ORDER BY id" for name in ("results", "lot_values")]
    reported = [sql(released, view) for view in views]
    with open_store(released) as store, store.reading() as view:
        assert listed == [
            (stream, position, row.id)
            for stream in ("events", "lots", "results")
            for position, row in search.changes(view, stream, search.Search(), 0, 100)
        ]
        assert processes.identity(view) == identity
        assert Sessions(store, is_exposed=False).sign_in("manager", PASSWORD)
    assert [sql(released, view) for view in views] == reported


@of_format_2
@pytest.mark.parametrize("kind", ["shared", "token"])
def test_a_hub_with_only_a_shared_password_or_a_token_is_closed_by_the_upgrade(released, kind):
    sql(released, f"UPDATE accounts SET kind = '{kind}'")
    sql(released, f"DELETE FROM sign_in_required WHERE '{kind}' = 'token'")
    with open_store(released) as store:
        sessions = Sessions(store, is_exposed=False)
        assert (sessions.anonymous(), sessions.sign_in("manager", PASSWORD)) == (None, None)


def test_a_damaged_record_comes_through_an_upgrade_as_damaged(released):
    flip(released.file, b'"sample":"00002"')
    with open_store(released) as store, store.reading() as view:
        assert sorted(samples(store)) == ["00000", "00003", "00417"]
        damaged = delivery.find_damage(view, "results", delivery.ids(view, "results"))
        assert [record[3:] for record in damaged] == [("results", 3)]


def test_a_database_that_is_not_utf8_is_refused(command, postgresql, database_url, tmp_path):
    postgresql.execute("DROP DATABASE IF EXISTS latin")
    postgresql.execute("CREATE DATABASE latin OWNER nirmill ENCODING LATIN1 TEMPLATE template0")
    url = f"{database_url.rpartition('/')[0]}/latin"
    assert "encoding is LATIN1" in command.refused("token", "--database", url)
    assert "LATIN1" in command.refused("migrate", hub_with(tmp_path / "hub", 1), "--to", url)


def test_a_database_that_is_not_the_hubs_own_is_left_alone(location):
    if location.folder:
        location.folder.mkdir()
    with Store(location) as store, store.writing() as connection:
        connection.exec_driver_sql("CREATE TABLE results (price INTEGER)")
    with pytest.raises(StoreError, match="holds other tables"):
        open_store(location)


@pytest.mark.parametrize("lose", [Path.unlink, lambda file: file.write_bytes(b"")])
def test_an_emptied_file_is_no_first_start(tmp_path, lose):
    location = Location(hub_with(tmp_path / "hub", 1))
    mark_as_used(location)
    lose(location.file)
    with pytest.raises(StoreError, match="though a hub has run here"):
        open_store(location)


def test_an_emptied_table_is_no_first_start(store):
    deliver(store, result(1))
    with store.writing() as connection:
        connection.exec_driver_sql("DELETE FROM results")
    with pytest.raises(StoreError, match="lacks results"):
        open_store(store.location)


def test_a_flipped_bit_in_a_definition_is_named_as_damage(command, tmp_path):
    file = hub_with(tmp_path / "hub", 1) / "hub.db"
    file.write_bytes(file.read_bytes().replace(b"report_lots AS", b"report_lots \xc1S"))
    assert "malformed database schema" in command.refused("export", file.parent)


def test_backups_keep_generations(command, location, store, tmp_path):
    backup = tmp_path / "backup"
    for seq in range(1, 5):
        deliver(store, result(seq), spectrum(seq))
        command("backup", location.url or location.folder, "-o", backup, "--keep", 3)
    folders = [*sorted((backup / "earlier").iterdir()), backup]
    assert [len(rows(command("export", folder))) for folder in folders] == [2, 3, 4]


def test_a_backup_that_holds_more_or_is_sounder_is_never_replaced(command, tmp_path):
    hub, backup = hub_with(tmp_path / "hub", 1, 2, 3), tmp_path / "backup"
    command("backup", hub, "-o", backup)
    good = (backup / "hub.db").read_bytes()
    # A hub that started afresh has more results by now, but not the one that was pruned.
    afresh = hub_with(tmp_path / "afresh", 2, 3, 4, 5)
    assert "lacks 1 records" in command.refused("backup", afresh, "-o", backup)
    flip(hub / "hub.db", b'"value":12.2')
    assert "fails its checksum" in command.refused("backup", hub, "-o", backup)
    assert (backup / "hub.db").read_bytes() == good
    assert [file.name for file in backup.iterdir()] == ["hub.db"]


def test_migrate_can_be_repeated_and_proves_the_copy(command, released, database_url, monkeypatch):
    with open_store(released) as store:
        fill(store, 90, stations=3)
        deliver(store, *(event(number) | {"number": None} for number in (1, 2)), event(3))

    def insert_new(connection, table, new, insert=copying.insert_new):
        if table.name == "results" and is_down:
            raise OSError("the network is down")
        insert(connection, table, new)

    is_down = True
    monkeypatch.setattr(copying, "insert_new", insert_new)
    assert "network is down" in command.refused("migrate", released.folder, "--to", database_url)
    for words in (["export"], ["token", "--database"]):
        assert "not complete" in command.refused(*words, database_url)
    with open_store(released) as store:
        deliver(store, result(1, site="late"))
    is_down = False
    proofs = rows(command("migrate", released.folder, "--to", database_url))
    assert {"table": "results", "rows": "95"}.items() <= next(
        p for p in proofs if p["table"] == "results"
    ).items()
    assert proofs == rows(command("migrate", released.folder, "--to", database_url))
    for options in (["--lots"], ["--spectra", "--site", "mill-1"], ["--sample", "00417"]):
        there, here = (
            command("export", where, *options).stdout for where in (database_url, released.folder)
        )
        assert there == here
        assert here.count("\n") > 1
    assert "mistyped" in command("trace", database_url, "00417").stdout
    with open_store(Location.of(database_url)) as store:
        deliver(store, result(1, site="later"))
    assert "would be lost" in command.refused("migrate", released.folder, "--to", database_url)


def test_migrate_takes_a_released_hub_and_retires_the_folder(
    command, released, database_url, tmp_path
):
    command("migrate", released.folder, "--to", database_url)
    left = command("export", released.folder)
    assert left.stdout == command("export", database_url).stdout
    assert "has moved" in left.stderr
    for words in (["token", "--data-dir"], ["backup", "-o", tmp_path / "backup"]):
        assert f"has moved to {database_url}" in command.refused(*words, released.folder)
    command("token", "--data-dir", released.folder, "--database", database_url)


def test_a_backup_revives_no_session_and_keeps_what_stations_cannot_send_again(command, tmp_path):
    hub, backup = hub_with(tmp_path / "hub", 1), tmp_path / "backup"
    token = command("token", "--data-dir", hub).stdout.strip()
    with open_store(Location(hub)) as store:
        key = Sessions(store, is_exposed=False).sign_in_display(token)
    command("backup", hub, "-o", backup)
    refilled = hub_with(tmp_path / "afresh", 1, 2)
    assert "lacks 2 records" in command.refused("backup", refilled, "-o", backup)
    with open_store(Location(backup)) as store:
        command("user", "confirm", "--data-dir", backup)
        restored = Sessions(store, is_exposed=False)
        assert (restored.of_session(key), restored.of_token(token).role) == (None, "viewer")


def test_a_restored_hub_sends_no_change_that_was_queued_at_its_backup(
    command, location, store, tmp_path
):
    places = [Place("north-mill", f"intake-{number}", "wheat", "") for number in range(3)]
    with store.writing() as connection:
        for place, kind in zip(places, ("define", "define", "push"), strict=True):
            jobs.queue(connection, place, kind, jobs.Request(), "ann")
        assert jobs.take(connection, jobs.load(View(connection), places[0], 1))
    command("backup", location.url or location.folder, "-o", tmp_path / "backup")
    with store.reading() as view:
        assert {job.place for job in jobs.due(view)} == set(places[1:])
    with open_store(Location(tmp_path / "backup")) as restored, restored.reading() as view:
        found = [jobs.load(view, place, job_id) for job_id, place in enumerate(places, 1)]
    assert [job.state for job in found] == ["failed"] * 3
    assert "restored from a backup" in found[0].outcome.message


def test_the_views_show_what_holds_and_no_doubtful_number(store):
    first, doubtful = result(1, sample="a\0\\u0000"), {"protein": measurement(99, None, "outlier")}
    again = result(3, product="rye", corrects=place_of(result(4)) | {"by": "", "why": ""})
    deliver(store, first, result(2, status="outlier", values=doubtful), again, result(4))
    deliver(store, result(5, kind="check"), correction(1, first, "T1"))
    tags = {"supplier": "Acme", "tonnes": "27,5 t"}
    deliver(store, lot(1), lot(2, revision=2, tags=tags, grade="A", bin=3), lot(3, (), "void"))
    deliver(
        store,
        lot(4, sample="T2", tags={"tonnes": "2400417"}),
        lot(5, sample="belt", closed_by=None),
    )

    def select(query):
        with store.reading() as view:
            return [
                tuple(row) for row in view.connection.execute(text(f"SELECT {query} ORDER BY id"))
            ]

    assert select("sample, product, decision, simulated FROM report_results") == [
        ("T1", "wheat", "pass", False),
        ("00002", "wheat", "outlier", False),
        ("00003", "rye", "pass", False),
    ]
    assert select("name, value, unit FROM report_result_values") == [
        ("protein", value, "%") for value in (12.2, None, 12.2)
    ]
    assert select("sample, revision, grade, bin, supplier, tonnes FROM report_lots") == [
        ("T1", 2, "A", 3, "Acme", 27.5),
        ("T2", 1, None, None, None, None),
    ]
    assert select("sample, low FROM report_lot_values") == [("T1", 11.75), ("T2", 11.75)]


def test_the_view_of_loads_has_each_truck_once_with_or_without_a_lot_rule(store):
    def weighed(seq, tonnes, **more):
        return result(seq, tags={"tonnes": str(tonnes)}, **more)

    probe = weighed(1, 20, lot={"id": lot(1)["id"]})
    single, amended, unnamed = weighed(2, 30), weighed(3, 4), result(4, sample=None)
    deliver(store, probe, lot(1, tags=probe["tags"]), single, amended, unnamed)
    deliver(store, lot(2, id=single_key(amended), sample="00003", tags={"tonnes": "40"}))
    with store.reading() as view:
        found = view.connection.execute(text("SELECT tonnes FROM report_loads ORDER BY 1"))
        assert found.scalars().all() == [20, 30, 40]
