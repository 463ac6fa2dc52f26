"""Runs the real command in a process of its own."""

import csv
import io
import subprocess
import sys
from contextlib import redirect_stdout
from unittest.mock import patch

from nirmill.cli.main import main

NIRMILL = [sys.executable, "-m", "nirmill"]


def nirmill(*arguments, **options):
    """Run a command that must succeed."""
    done = _run(arguments, options)
    assert done.returncode == 0, done.stderr
    return done


def refused(*arguments, **options):
    """Run a command that must fail cleanly, and return its message."""
    done = _run(arguments, options)
    assert done.returncode != 0, done.stdout
    assert "Traceback" not in done.stderr, done.stderr
    assert done.stdout == ""
    return done.stderr


class InProcess:
    """`nirmill` and `refused` without a process of their own."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        done = self._run(arguments)
        assert not done.returncode, done.returncode
        return done

    def refused(self, *arguments):
        done = self._run(arguments)
        assert done.returncode, done.stdout
        assert done.stdout == ""
        return f"{done.stderr}{done.returncode}"

    def _run(self, arguments):
        code = _exit_code(arguments) or 0
        return subprocess.CompletedProcess(arguments, code, *self._capsys.readouterr())


def export_rows(*arguments):
    """Run `export` in this process, which spares a second of imports."""
    with redirect_stdout(io.StringIO()) as table:
        code = _exit_code(("export", *arguments))
    assert code == 0, code
    return list(csv.DictReader(io.StringIO(table.getvalue())))


def _exit_code(arguments):
    with patch.object(sys, "argv", ["nirmill", *map(str, arguments)]):
        try:
            return main()
        except SystemExit as stop:
            return stop.code


def rows(done):
    return list(csv.DictReader(io.StringIO(done.stdout)))


def _run(arguments, options):
    command = [*NIRMILL, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=230, **options)


def failed(command, **options):
    """Return the table of a command that prints one and fails."""
    done = subprocess.run([*NIRMILL, *map(str, command)], capture_output=True, text=True, **options)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    return rows(done)
