"""A PostgreSQL server of the tests' own, on a free loopback port, and a store of either kind."""

import os
import pwd
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest

from tests.support.tools import free_port, is_listening, need_tool, wait_until

PASSWORD = "s3cret@of/the:database"


class PostgreSQL:
    """``settings`` are the server's. Its account is no superuser, and needs ``PASSWORD``."""

    def __init__(self, **settings):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self._programs = Path(debian[-1] if debian else need_tool("initdb")).resolve().parent
        self._settings = settings
        self.port = free_port()
        # The server refuses to run as root, and may not enter pytest's folders.
        self._account = {"user": "nobody", "group": pwd.getpwnam("nobody").pw_gid}
        self._account = self._account if os.geteuid() == 0 else {}
        self.process = None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="nirmill-postgresql-"))
        if self._account:
            shutil.chown(self.folder, **self._account)
        self.log, self._data = self.folder / "log", self.folder / "data"
        options = ("--no-sync", "--encoding=UTF8", "--no-locale", "--username=admin")
        access = ("--auth-local=trust", "--auth-host=scram-sha-256")
        self._run("initdb", *options, *access, self._data).wait()
        self.start()
        self.execute(f"CREATE ROLE nirmill LOGIN PASSWORD '{PASSWORD}'")
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)

    def start(self):
        import psycopg

        def answers():
            assert self.process.poll() is None, self.log.read_text()
            with suppress(psycopg.OperationalError):
                return self.execute("SELECT 1")

        place = {"listen_addresses": "127.0.0.1", "unix_socket_directories": self.folder}
        # A killed server would leave segments of the other kinds behind.
        settings = place | {"port": self.port, "dynamic_shared_memory_type": "mmap"}
        options = [f"--{name}={value}" for name, value in (settings | self._settings).items()]
        self.process = self._run("postgres", "-D", self._data, *options)
        wait_until(answers, "PostgreSQL", timeout_s=120)
        return self

    def kill(self):
        """End all of its processes at once, as a crash would."""
        if self.process and self.process.poll() is None:
            server = psutil.Process(self.process.pid)
            server.suspend()
            workers = server.children()
            for process in (*workers, server):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()
            wait_until(lambda: not any(map(_is_alive, workers)), "PostgreSQL to end")
        return self

    def execute(self, sql, database="postgres"):
        import psycopg

        place = {"host": str(self.folder), "port": self.port, "dbname": database}
        with psycopg.connect(**place, user="admin", autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        """Return the URL of an empty database, without the password."""
        name = f"hub_{secrets.token_hex(4)}"
        self.execute(f"CREATE DATABASE {name} OWNER nirmill")
        return f"postgresql://nirmill@127.0.0.1:{self.port}/{name}"

    @contextmanager
    def pooled(self, url):
        """Yield the database's URL behind PgBouncer, which shares two sessions by transaction."""
        port, settings, users = free_port(), self.folder / "pool.ini", self.folder / "users"
        users.write_text(f'"nirmill" "{PASSWORD}"')
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {users}\npool_mode = transaction\n"
            "default_pool_size = 2\nserver_round_robin = 1\n"
        )
        with self._run(need_tool("pgbouncer"), settings) as pooler:
            try:
                wait_until(lambda: is_listening(port), "PgBouncer")
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                pooler.kill()

    def _run(self, program, *arguments):
        with self.log.open("a") as log:
            command = [self._programs / program, *arguments]
            return subprocess.Popen(command, stdout=log, stderr=log, cwd="/", **self._account)


@contextmanager
def hub_options(database, **settings):
    """Yield the options that put a hub on "sqlite", or on "postgresql" with a new server."""
    if database == "sqlite":
        yield ()
        return
    with (
        PostgreSQL(**settings) as server,
        patch.dict(os.environ, NIRMILL_DATABASE_PASSWORD=PASSWORD),
    ):
        yield ("--database", server.new_database())


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL(fsync="off", shared_buffers="16MB") as server:
        yield server


@pytest.fixture
def database_url(postgresql, monkeypatch):
    monkeypatch.setenv("NIRMILL_DATABASE_PASSWORD", PASSWORD)
    return postgresql.new_database()


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    """Where an empty hub database can be made."""
    from nirmill_agent.hub.store.database import Location

    is_sqlite = request.param == "sqlite"
    return Location.of(tmp_path / "hub" if is_sqlite else request.getfixturevalue("database_url"))


@pytest.fixture
def store(location):
    from nirmill_agent.hub.store.upkeep.opening import open_store

    with open_store(location) as opened:
        yield opened
