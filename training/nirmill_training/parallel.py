"""Spreads work through joblib, behind a progress bar."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from joblib import Parallel, delayed
from rich.console import Console
from rich.progress import track

Result = TypeVar("Result")


def run_all(
    function: Callable[..., Result], jobs: Sequence[Sequence[Any]], description: str
) -> list[Result]:
    """Call ``function(*job)`` for each job, wherever `joblib.parallel_config` says."""
    console = Console(stderr=True)
    results = Parallel(return_as="generator")(delayed(function)(*job) for job in jobs)
    return list(
        track(
            results,
            description,
            total=len(jobs),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
    )
