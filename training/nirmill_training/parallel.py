"""Spreads work through joblib, behind a progress bar."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from joblib import Parallel, delayed
from rich.console import Console
from rich.progress import track

Result = TypeVar("Result")

# Workers take seconds to start, which a small table's whole validation may not.
_SMALL_TABLE = 200_000
_WORTH_WORKERS_S = 4.0


def run_all(
    function: Callable[..., Result], jobs: Sequence[Sequence[Any]], table_size: int
) -> list[Result]:
    """Call ``function(*job)`` for each job: if that is long work, where `parallel_config` says."""
    console = Console(stderr=True)
    results = track(
        _results(function, list(jobs), table_size),
        "Fitting and validating",
        total=len(jobs),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    return list(results)


def _results(
    function: Callable[..., Result], jobs: list[Sequence[Any]], table_size: int
) -> Iterator[Result]:
    while jobs and table_size < _SMALL_TABLE:
        start = time.perf_counter()
        yield function(*jobs.pop(0))
        if (time.perf_counter() - start) * len(jobs) > _WORTH_WORKERS_S:
            break
    if jobs:
        yield from Parallel(return_as="generator")(delayed(function)(*job) for job in jobs)
