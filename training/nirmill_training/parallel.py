"""Spreads work through joblib, and reports its progress to the audience."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from joblib import Parallel, delayed

from nirmill_drivers.audience import progress

Result = TypeVar("Result")

# Workers take seconds to start, which may be longer than a small table's whole validation.
_SMALL_TABLE = 200_000
_WORTH_WORKERS_S = 4.0


def run_all(
    function: Callable[..., Result], jobs: Sequence[Sequence[Any]], table_size: int
) -> list[Result]:
    """Call ``function(*job)`` for each job: if that is long work, where `parallel_config` says."""
    results = []
    progress(0, len(jobs))
    for result in _results(function, list(jobs), table_size):
        results.append(result)
        progress(len(results), len(jobs))
    return results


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
