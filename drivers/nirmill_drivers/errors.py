"""The errors that a user can act on. The command line prints them without a traceback."""

from nirmill_drivers.problems import Problem


class NirmillError(Exception):
    """A fault whose message names the cause, the place and the remedy.

    It takes a `Problem`'s code, words and arguments, or else one problem, error or text.
    """

    def __init__(self, said: object = "", words: str | None = None, /, **arguments: object) -> None:
        self.problem = Problem(str(said), words, **arguments) if words else Problem.of(said)
        super().__init__(self.problem)


class InputError(NirmillError, ValueError):
    """A file, option or setting cannot be used as given."""


class RangeError(InputError):
    """A scan does not cover the wavelengths that were asked for."""


class InstrumentError(NirmillError):
    """The instrument failed or is absent. Close the driver and open it again."""
