"""A journal of release 0.1.0 is upgraded whole or not at all, and stays open to that release."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from nirmill_agent.station.journal.tables import migrations
from tests.support.journal import exported, flip, lot_draft
from tests.support.station import add_results, open_journal

RELEASED = Path(__file__).parents[2] / "released/0.1.0/journal"

# Dies by SIGKILL as the first statement that starts with the given words is about to run.
KILLED_AT = """
import os, sqlite3, sys
from pathlib import Path
from nirmill_agent.station.journal.store import Store

def connect(path, *arguments, real=sqlite3.connect, **options):
    database = real(path, *arguments, **options)
    database.set_trace_callback(
        lambda sql: sql.strip().startswith(sys.argv[2]) and os.kill(os.getpid(), 9)
    )
    return database

sqlite3.connect = connect
Store(Path(sys.argv[1]))
"""


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "data")


def query(folder, sql, *parameters):
    with closing(sqlite3.connect(folder / "journal.db")) as database, database:
        return database.execute(sql, parameters).fetchall()


@pytest.mark.parametrize(
    ("statement", "has_migrated"),
    [
        ("CREATE TRIGGER event_deleted", False),
        ("INSERT INTO spectra", True),
        ("INSERT OR REPLACE INTO checksums (subject, item, checksum) VALUES ('events'", True),
    ],
    ids=["adding-tables", "rewriting-pages", "adding-checksums"],
)
def test_a_kill_halfway_leaves_a_whole_journal(old, statement, has_migrated):
    before = exported(old, spectra=True)
    killed = subprocess.run([sys.executable, "-c", KILLED_AT, old, statement], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert exported(old, spectra=True) == before
    added = query(old, "SELECT name FROM sqlite_schema WHERE name IN ('lots', 'migrations')")
    assert len(added) == 2 * has_migrated
    with open_journal(old) as journal:
        assert journal.store.query("PRAGMA page_size") == [(migrations.PAGE_BYTES,)]
    assert exported(old, spectra=True) == before
    assert query(old, "SELECT count(*) FROM checksums WHERE subject = 'spectra'") == [(4,)]
    assert not [*old.glob(".*.part"), *old.glob("damaged-*")]


def test_a_reader_only_postpones_the_rewrite(old):
    with closing(sqlite3.connect(old / "journal.db")) as reader:
        reader.execute("PRAGMA journal_mode = WAL")
        reader.execute("SELECT * FROM results").fetchone()
        with open_journal(old) as journal:
            add_results(journal, 1)
            assert journal.store.query("PRAGMA page_size") == [(4096,)]
    with open_journal(old) as journal:
        assert journal.store.query("PRAGMA page_size") == [(migrations.PAGE_BYTES,)]
    assert len(exported(old)) == 5


def test_the_tables_of_the_last_release_keep_their_columns_and_its_version(old, tmp_path):
    listing = "SELECT m.name, c.name FROM sqlite_schema m, pragma_table_info(m.name) c"
    released = set(query(old, listing))
    for folder in (old, tmp_path / "new"):
        with open_journal(folder):
            pass
        assert {row for row in query(folder, listing) if row[0] in dict(released)} == released
        assert query(folder, "PRAGMA user_version") == [(1,)]


def test_what_the_last_release_writes_in_between_is_kept_and_gains_checksums(tmp_path):
    with open_journal(tmp_path) as journal:
        add_results(journal, 2)
        journal.add_lots([lot_draft([1, 2])], product="wheat")
    upsert = "INSERT INTO state VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = ?2"
    query(tmp_path, upsert, "product", b'"barley"')
    query(tmp_path, "DELETE FROM checksums WHERE subject = 'spectra' AND item = 2")
    with open_journal(tmp_path) as journal:
        assert (len(journal.volumes), journal.current.lots) == (1, 1)
        assert journal.store.recall("product") == "barley"
    assert query(tmp_path, "SELECT item FROM checksums WHERE subject = 'spectra'") == [(1,), (2,)]
    flip(tmp_path / "journal.db", b"barley")
    with open_journal(tmp_path) as journal:
        assert journal.store.recall("product") is None


def test_a_journal_of_the_last_release_without_its_header_is_salvaged(old):
    before = exported(old, spectra=True)
    # The fixture was compacted, which puts its tables on other pages than a station does.
    migrations.create(old / "journal.db", page_bytes=4096, up_to=1)
    with closing(sqlite3.connect(old / "journal.db")) as database, database:
        database.execute("ATTACH ? AS released", (str(RELEASED / "journal.db"),))
        for table in migrations.table_names(database):
            database.execute(f"INSERT INTO {table} SELECT * FROM released.{table}")
    with (old / "journal.db").open("r+b") as file:
        file.write(b"junk" * 1024)
    with open_journal(old):
        assert exported(old, spectra=True) == before
