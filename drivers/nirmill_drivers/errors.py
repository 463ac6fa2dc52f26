"""The errors that a user can act on. The command line prints them without a traceback."""


class NirmillError(Exception):
    """A fault whose message names the cause, the place and the remedy."""


class InputError(NirmillError, ValueError):
    """A file, option or setting cannot be used as given."""


class RangeError(InputError):
    """A scan does not cover the wavelengths that were asked for."""


class InstrumentError(NirmillError):
    """The instrument failed or is absent. Close the driver and open it again."""
