"""A released journal is upgraded on a copy: whole, or not at all."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from nirmill_agent.records.sealed import DamagedRecordError
from nirmill_agent.station.journal.store import StorageError, Store
from tests.support.deployment import CHECKOUT
from tests.support.journal import exported, flip
from tests.support.station import add_results, open_journal

RELEASED = CHECKOUT / "tests/released"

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


@pytest.fixture(params=["0.1.0", "0.2.0"])
def old(request, tmp_path):
    return shutil.copytree(RELEASED / request.param / "journal", tmp_path / "data")


def query(folder, sql):
    with closing(sqlite3.connect(folder / "journal.db")) as database, database:
        return database.execute(sql).fetchall()


def everything(folder):
    tables = {"journals": "journal, seq", "taken": "key", "commands": "id", "events": "message"}
    held = [query(folder, f"SELECT {names} FROM {table}") for table, names in tables.items()]
    return exported(folder, spectra=True), exported(folder, lots=True), held


@pytest.mark.parametrize("statement", ["INSERT OR ABORT INTO spectra", "INSERT INTO state"])
def test_a_kill_halfway_leaves_the_old_file_untouched(old, statement):
    content = (old / "journal.db").read_bytes()
    killed = subprocess.run([sys.executable, "-c", KILLED_AT, old, statement], check=False)
    assert (killed.returncode, (old / "journal.db").read_bytes()) == (-signal.SIGKILL, content)
    with open_journal(old):
        assert query(old, "PRAGMA user_version") == [(3,)]
    assert not [*old.glob(".*.part"), *old.glob("damaged-*")]


def test_all_is_carried_over_and_the_old_file_keeps_its_bytes(old):
    (old / "journal.db").chmod(0o640)
    (kept := old / ".before-upgrade.db").hardlink_to(old / "journal.db")
    before, content = everything(old), kept.read_bytes()
    state = {key for (key,) in query(old, "SELECT key FROM state")} - {"lot_cursors"}
    with closing(Store(old)) as store:
        assert all(store.recall(key, "absent") != "absent" for key in state)
        assert {row[1] for row in store.recall("cursors")} >= {"results", "events"}
    assert (everything(old), kept.read_bytes()) == (before, content)
    assert (old / "journal.db").stat().st_mode & 0o777 == 0o640


def test_results_that_a_kill_left_in_the_old_log_are_carried_over(old, tmp_path):
    with closing(sqlite3.connect(old / "journal.db")) as station:
        station.executescript("PRAGMA journal_mode = WAL; INSERT INTO taken VALUES ('in the log')")
        killed = shutil.copytree(old, tmp_path / "killed")
    with open_journal(killed) as journal:
        assert journal.is_taken("in the log")
        add_results(journal, 1)
    assert (len(exported(killed)), list(killed.glob("damaged-*"))) == (5, [])


def test_without_room_for_the_copy_nothing_is_changed(old, monkeypatch):
    content = (old / "journal.db").read_bytes()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(StorageError, match="of free room"), open_journal(old):
        pass
    assert ((old / "journal.db").read_bytes(), list(old.glob("damaged-*"))) == (content, [])


def test_a_damaged_old_journal_is_set_aside_and_what_is_sound_is_upgraded(old):
    before = exported(old)
    flip(old / "journal.db", b'"sample":"00002"')
    with pytest.raises(DamagedRecordError):
        exported(old)
    with open_journal(old):
        assert exported(old) == [row for row in before if row["sample"] != "00002"]
    assert len(list(old.glob("damaged-*/journal.db"))) == 1
