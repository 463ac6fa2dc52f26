"""Code that loads on use, so that each command pays only for what it runs."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from nirmill_drivers.errors import InputError, NirmillError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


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


def load_plug_in(point: "EntryPoint", wanted: str, fits: Callable[[Any], bool]) -> Any:
    """Return what another package offers. ``wanted`` says in words what ``fits`` tests."""
    try:
        found = point.load()
    except (ImportError, AttributeError) as error:
        raise InputError(
            "plug_in_not_loaded",
            "{name!r} of {group} cannot be loaded ({error}); reinstall or remove its package",
            name=point.name,
            group=point.group,
            error=error,
        ) from error
    if not fits(found):
        raise InputError(
            "wrong_plug_in",
            "{value} is not {wanted}; correct its package's entry point",
            value=point.value,
            wanted=wanted,
        )
    return found
