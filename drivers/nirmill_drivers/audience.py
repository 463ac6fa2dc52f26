"""Whom the library is speaking to: how they spell an option, and where their notes go.

The same reader serves a command line, a Python call, a configuration file and a web page. So a
message names an option through `option`, and remarks go through `note`, never to the terminal.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from nirmill_drivers.problems import Problem


def _keyword(name: str, value: object) -> str:
    return f"{name}=" if value is None else f"{name}={value!r}"


class Audience(NamedTuple):
    """The default is a Python caller: options are keywords, and nothing is printed."""

    spell: Callable[[str, object], str] = _keyword
    hear: Callable[[str], object] = lambda message: None
    watch: Callable[[int, int], object] = lambda done, total: None


_PYTHON = Audience()
_current = ContextVar("audience", default=_PYTHON)


@contextmanager
def addressing(audience: Audience) -> Iterator[None]:
    """Speak to ``audience`` inside the block. A new thread or process starts with the default."""
    token = _current.set(audience)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def collecting_notes() -> Iterator[list[str]]:
    """Yield a list of the notes made inside the block, each once. The audience hears them too."""
    outer, notes = _current.get(), list[str]()

    def hear(message: str) -> None:
        if message not in notes:
            notes.append(message)
            outer.hear(message)

    with addressing(outer._replace(hear=hear)):
        yield notes


@contextmanager
def respelling(names: Mapping[str, str]) -> Iterator[None]:
    """Inside the block, call the options that are keys of ``names`` by their values."""
    outer = _current.get()

    def spell(name: str, value: object) -> str:
        return _spelt(outer, names.get(name, name), value)

    with addressing(outer._replace(spell=spell)):
        yield


def option(name: str, value: object = None) -> Problem:
    """Spell the option that is the keyword ``name`` in Python, with a value if one is meant."""
    return _spelt(_current.get(), name, value)


def options_in(problem: Problem) -> list[str]:
    """Return the names of the options that a problem's words spell."""
    return list(dict.fromkeys(part.arguments["name"] for part in problem.parts("option")))


def _spelt(audience: Audience, name: str, value: object) -> Problem:
    spelt = audience.spell(name, value)
    if isinstance(spelt, Problem):
        return spelt
    return Problem("option", "{spelt}", spelt=spelt, name=name)


def note(message: str) -> None:
    """Tell the user something that is not an error, such as what was inferred."""
    _current.get().hear(message)


def progress(done: int, total: int) -> None:
    """Tell the user how many steps of a long job are done. The first call has ``done`` 0."""
    _current.get().watch(done, total)
