"""An error, a reason or an alarm: English words that keep the code and arguments behind them.

Programs go by the code, never by the words, which may be changed or translated.
"""

from collections.abc import Iterable, Iterator
from numbers import Integral, Real
from typing import Any, Self, TypedDict

#: The code of words that came without one: from a library, a plugin or an earlier release.
OTHER = "other"


class StatedProblem(TypedDict):
    """The "code" stays when the "message" is reworded. An argument may be another problem."""

    code: str
    message: str
    arguments: dict[str, Any]


class Problem(str):
    """English words that keep their code and arguments.

    ``words`` is a literal with a ``{field}`` for each argument. One code has one wording.
    """

    code: str
    arguments: dict[str, Any]

    def __new__(cls, code: str, words: str, /, **arguments: object) -> Self:
        kept = {name: _plain(value) for name, value in arguments.items()}
        return cls._made(code, words.format_map(arguments), kept)

    @classmethod
    def _made(cls, code: str, message: str, arguments: dict[str, Any]) -> Self:
        problem = super().__new__(cls, encodable(message))
        problem.code, problem.arguments = code, arguments
        return problem

    def __reduce__(self) -> tuple[Any, ...]:
        return self._made, (self.code, str(self), self.arguments)

    @classmethod
    def of(cls, said: object) -> "Problem":
        """Return the problem in an error, or make one of other words."""
        own = getattr(said, "problem", said)
        return own if isinstance(own, Problem) else cls._made(OTHER, str(said), {})

    @classmethod
    def at(cls, place: object, said: object) -> "Problem":
        """Put a file, a key or a name before a problem."""
        return Problem("at", "{place}: {problem}", place=place, problem=said)

    @classmethod
    def joined(cls, separator: str, parts: Iterable[str]) -> "Problem":
        """As `str.join`, but each part keeps its code."""
        parts = list(parts)
        arguments = {str(index): _plain(part) for index, part in enumerate(parts)}
        return cls._made("list", separator.join(parts), arguments | {"separator": separator})

    @classmethod
    def read(cls, stated: StatedProblem) -> "Problem":
        arguments = {
            name: cls.read(value) if _is_stated(value) else value
            for name, value in stated["arguments"].items()
        }
        return cls._made(stated["code"], stated["message"], arguments)

    @classmethod
    def within(cls, message: Any, words: str = "message", coded: str = "problem") -> "Problem":
        """Return a message's problem: its ``coded`` field, or else just its ``words`` field."""
        return cls.read(message[coded]) if coded in message else cls.of(message[words])

    @property
    def stated(self) -> StatedProblem:
        arguments = {
            name: value.stated if isinstance(value, Problem) else value
            for name, value in self.arguments.items()
        }
        return StatedProblem(code=self.code, message=str(self), arguments=arguments)

    def parts(self, code: str) -> Iterator["Problem"]:
        """Yield this problem if it has the code, and so each that lies within it."""
        if self.code == code:
            yield self
        for value in self.arguments.values():
            if isinstance(value, Problem):
                yield from value.parts(code)


def _plain(value: object) -> object:
    """Return an argument as JSON can hold it. An error kept whole would keep its traceback."""
    if isinstance(own := getattr(value, "problem", value), Problem):
        return own
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    return encodable(str(value))


def encodable(text: str) -> str:
    """Replace the characters that stand for a file name's stray bytes."""
    return text.encode(errors="replace").decode()


def _is_stated(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() >= StatedProblem.__required_keys__
