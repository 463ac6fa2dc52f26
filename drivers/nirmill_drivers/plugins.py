"""Code that loads on use, so that each command pays only for what it runs."""

from importlib import import_module
from typing import Any

from nirmill_drivers.errors import NirmillError


def load(target: str, extra: str | None = None) -> Any:
    """Return the object named ``"module:name"``, or say which extra it needs."""
    module, _, name = target.partition(":")
    try:
        return getattr(import_module(module), name)
    except ModuleNotFoundError as error:
        if extra is None or (error.name or "").startswith("nirmill"):
            raise
        raise NirmillError(
            "missing_extra",
            "this needs the '{extra}' extra ({name} is missing); "
            'in the nirmill checkout, run: pip install ".[{extra}]"',
            extra=extra,
            name=error.name,
        ) from None
