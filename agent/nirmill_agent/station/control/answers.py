"""What the handler of a command gives back."""

from typing import Any

from nirmill_drivers.errors import InputError

#: The message and the data of a reply.
Answer = tuple[str, dict[str, Any]]


class RefusalError(InputError):
    """A refusal whose reply carries data for the sender to act on."""

    def __init__(self, message: str, **data: Any) -> None:
        super().__init__(message)
        self.data = data
