"""Migrations, going back to release 0.1.0, backups, the move to PostgreSQL, and the views."""

import json
import shutil
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect, text

from nirmill_agent.hub.accounts.sessions import Sessions
from nirmill_agent.hub.ingest.intake import Intake
from nirmill_agent.hub.store import delivery, migrations
from nirmill_agent.hub.store.database import Location, Store, StoreError
from nirmill_agent.hub.store.folder import mark_as_used
from nirmill_agent.hub.store.migrations.opening import open_store
from nirmill_agent.hub.store.migrations.tables import metadata
from nirmill_agent.hub.store.migrations.upgrade import REVISIONS
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.store.upkeep import moving
from nirmill_agent.protocol.wire import encode
from tests.support.cli import rows
from tests.support.hub import health, measurement, result, spectrum
from tests.support.hub_records import correction, deliver, event, fill, lot, place_of
from tests.support.journal import flip

RELEASED = Path(__file__).parents[2] / "released" / "0.1.0" / "hub"
KILLED_HALFWAY = """
import os, sys, sqlalchemy
from nirmill_agent.hub.store.database import Location
from nirmill_agent.hub.store.migrations.opening import open_store

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def kill(connection, cursor, statement, *_):
    if statement.startswith("CREATE VIEW"):
        os.kill(os.getpid(), 9)

open_store(Location.of(sys.argv[1]))
"""


@pytest.fixture
def released(tmp_path):
    return Location(shutil.copytree(RELEASED, tmp_path / "released"))


def shape(location):
    with Store(location) as store, store.reading() as view:
        tables = inspect(view.connection)
        return {
            name: [c["name"] for c in tables.get_columns(name)] for name in tables.get_table_names()
        }


def samples(store, **wanted):
    with store.reading() as view:
        return [row.sample for row in search.each(view, "results", search.Search(**wanted))]


def hub_with(folder, *seqs):
    with open_store(Location(folder)) as store:
        deliver(store, *(make(seq) for seq in seqs for make in (result, spectrum)))
    return folder


def test_the_migrations_make_the_tables_that_the_queries_use(store, released):
    with store.reading() as view:
        assert compare_metadata(MigrationContext.configure(view.connection), metadata) == []
    open_store(released).__exit__()
    assert shape(released) == shape(store.location)
    scripts = ScriptDirectory(str(Path(migrations.__file__).parent)).walk_revisions()
    assert tuple(script.revision for script in scripts) == REVISIONS[::-1]


def test_a_kill_halfway_through_a_migration_changes_nothing(location, released):
    where = released if location.file else location
    before = shape(where)
    killed = subprocess.run([sys.executable, "-c", KILLED_HALFWAY, where.url or where.folder])
    assert (killed.returncode, shape(where)) == (-9, before)
    with open_store(where) as store:
        assert len(samples(store)) == (4 if where.file else 0)


def test_release_0_1_0_can_go_on_with_the_file_and_nothing_is_lost(released):
    before = shape(released)
    with open_store(released) as store:
        deliver(store, result(1), lot(1))
    after = shape(released)
    assert all(after[name] == columns for name, columns in before.items() if name != "stations")
    with closing(sqlite3.connect(released.file)) as old, old:
        # As that release reads and writes.
        assert old.execute("PRAGMA user_version").fetchone() == (1,)
        moved = encode(result(2, was=place_of(result(1))))
        old.execute("DELETE FROM results WHERE journal = '5f0c9a1e'")
        key = ("north-mill", "intake-1", "5f0c9a1e", 2, result(2)["time"])
        values = (*key, zlib.crc32(moved), "T9", "wheat", "ok", "sample", "[[],[]]", moved.decode())
        old.execute(f"INSERT INTO results VALUES (NULL{', ?' * 12})", values)
        change = json.dumps(correction(1, result(2), "T9"))
        values = (*key[:3], 1, key[4], "correction", "sample_id", change)
        old.execute(f"INSERT INTO events VALUES (NULL{', ?' * 8})", values)
    with open_store(released) as store:
        assert samples(store, sample="00002") == ["T9", "00002"]
        with store.reading() as view:
            totals = [search.total(view, name, search.Search()) for name in ("results", "lots")]
        assert totals == [(5, True), (1, True)]


@pytest.mark.parametrize(("newer", "receipted"), [({}, 4), ({"lots": 0}, 1)])
def test_what_0_1_0_stored_of_a_newer_station_is_fetched_again_once(released, newer, receipted):
    with open_store(released) as store:
        with store.reading() as view:
            stored = [row.message for row in search.each(view, "results", search.Search())]
        origin = {name: stored[0][name] for name in ("site", "station", "journal")}
        report = health(4, oldest_seq=2, **origin)
        report["journals"][0] |= newer
        intake = Intake(store, "hub")
        deliver(store, report, intake=intake)
        assert (
            intake.syncs[origin["site"], origin["station"]]
            .tracker(origin["journal"], "results")
            .held.size
            == receipted
        )
        deliver(store, *(message | {"harvest": "2027"} for message in stored), intake=intake)
        deliver(store, report)
        with store.reading() as view:
            assert [
                covered.held.size for covered in delivery.coverage(view, stream="results").values()
            ] == [4]
            assert [
                row.message["harvest"] for row in search.each(view, "results", search.Search())
            ] == ["2027"] * 4
        assert samples(store, sample="00417") == ["00417"]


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


def test_migrate_resumes_and_proves_the_copy(command, released, database_url, monkeypatch):
    with open_store(released) as store:
        fill(store, 90, stations=3)
        deliver(store, *(event(number) | {"number": None} for number in (1, 2)), event(3))
    copied, limit = [], 50

    def insert_new(connection, table, new, insert=moving.insert_new):
        copied.extend(new if table.name == "results" else ())
        if len(copied) > limit:
            raise OSError("the network is down")
        insert(connection, table, new)

    monkeypatch.setattr(moving, "_CHUNK", 20)
    monkeypatch.setattr(moving, "insert_new", insert_new)
    assert "network is down" in command.refused("migrate", released.folder, "--to", database_url)
    assert "not complete" in command.refused("export", database_url)
    with open_store(released) as store:
        deliver(store, result(1, site="late"))
    limit = 1000
    proofs = rows(command("migrate", released.folder, "--to", database_url))
    assert len(copied) == 95 + 20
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


def test_migrate_resumes_from_release_0_1_0_and_retires_the_folder(
    command, released, database_url, tmp_path, monkeypatch
):
    def fail(*_):
        raise OSError("the network is down")

    with monkeypatch.context() as patched:
        patched.setattr(moving, "_advance_sequences", fail)
        command.refused("migrate", released.folder, "--to", database_url)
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
        key = Sessions(store, None, is_exposed=False).sign_in_display(token)
    command("backup", hub, "-o", backup)
    refilled = hub_with(tmp_path / "afresh", 1, 2)
    assert "lacks 2 records" in command.refused("backup", refilled, "-o", backup)
    with open_store(Location(backup)) as store:
        restored = Sessions(store, None, is_exposed=False)
        assert (restored.of_session(key), restored.of_token(token).role) == (None, "viewer")


def test_the_views_show_what_holds_and_no_doubtful_number(store):
    first, doubtful = result(1, sample="a\0\\u0000"), {"protein": measurement(99, None, "outlier")}
    again = result(3, product="rye", corrects=place_of(result(4)) | {"by": "", "why": ""})
    deliver(store, first, result(2, status="outlier", values=doubtful), again, result(4))
    deliver(store, result(5, kind="check"), correction(1, first, "T1"))
    tags = {"supplier": "Acme", "tonnes": "27.5"}
    deliver(store, lot(1), lot(2, revision=2, tags=tags, grade="A", bin=3), lot(3, (), "void"))
    deliver(
        store, lot(4, sample="T2", tags={"tonnes": "1.2.3"}), lot(5, sample="belt", closed_by=None)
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
