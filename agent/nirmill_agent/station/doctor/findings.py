"""What a check found, and running a check so that it can neither hang nor end the others."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Literal, NamedTuple, TypeVar

from nirmill_drivers.errors import NirmillError

_WIND_DOWN_S = 10.0

_Answer = TypeVar("_Answer")


class Finding(NamedTuple):
    """The text of a failure or a warning ends with its remedy."""

    outcome: Literal["ok", "warning", "FAILED", "skipped"]
    topic: str
    text: str


def within(timeout_s: float, job: Callable[[], _Answer], remedy: str) -> _Answer:
    """Return what ``job`` does, or raise `NirmillError`. One that hangs is left behind."""
    answer = Future[_Answer]()

    def run() -> None:
        try:
            answer.set_result(job())
        except NirmillError as error:
            answer.set_exception(error)
        except Exception as error:  # A broken installation can fail in any way.
            answer.set_exception(
                NirmillError(
                    "check_crashed",
                    "{kind}: {error}; {remedy}",
                    kind=type(error).__name__,
                    error=error,
                    remedy=remedy,
                )
            )

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        return answer.result(timeout_s)
    except TimeoutError:
        raise NirmillError(
            "check_timed_out",
            "no answer within {timeout_s:g} s; {remedy}",
            timeout_s=timeout_s,
            remedy=remedy,
        ) from None
    except KeyboardInterrupt:
        # A scan that is cut short would leave the lamp on.
        thread.join(_WIND_DOWN_S)
        raise


def check(topic: str, timeout_s: float, job: Callable[[], Finding], remedy: str) -> Finding:
    try:
        return within(timeout_s, job, remedy)
    except NirmillError as error:
        return Finding("FAILED", topic, str(error))
