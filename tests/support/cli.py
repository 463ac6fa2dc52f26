"""Runs the real command in a process of its own."""

import csv
import io
import subprocess
import sys

NIRMILL = [sys.executable, "-m", "nirmill_agent"]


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


def rows(done):
    return list(csv.DictReader(io.StringIO(done.stdout)))


def _run(arguments, options):
    command = [*NIRMILL, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=230, **options)
