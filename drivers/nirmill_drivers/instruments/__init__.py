"""The drivers, each imported only when a station names it."""

from collections.abc import Mapping
from typing import Any

from nirmill_drivers.driver import Context, Driver
from nirmill_drivers.errors import InputError
from nirmill_drivers.plugins import load

ENTRY_POINT_GROUP = "nirmill.drivers"

#: The class within this package, and the extra that it needs.
BUILT_IN: dict[str, tuple[str, str | None]] = {
    "simulated": ("simulated:SimulatedDriver", None),
    "replay": ("replay:ReplayDriver", None),
    "folder": ("folder.driver:FolderDriver", None),
    "nirscan": ("nirscan.driver:NirscanDriver", None),
    "nirone": ("nirone:NironeDriver", None),
    "ocean": ("ocean:OceanDriver", "ocean"),
}


def create_driver(name: str, options: Mapping[str, Any], context: Context) -> Driver:
    """Check the ``[instrument]`` options (without ``driver``); touch no hardware."""
    kind: type[Driver]
    if name in BUILT_IN:
        target, extra = BUILT_IN[name]
        kind = load(f"{__name__}.{target}", extra)
    else:
        kind = _plugged_in(name)
    return kind(options, context)


def _plugged_in(name: str) -> type[Driver]:
    from importlib.metadata import entry_points

    offered = entry_points(group=ENTRY_POINT_GROUP)
    if name not in offered.names:
        known = ", ".join([*BUILT_IN, *sorted(offered.names)])
        raise InputError(
            "no_such_driver",
            "instrument.driver: there is no driver {name!r}; use one of {known}",
            name=name,
            known=known,
        )
    try:
        kind = offered[name].load()
    except (ImportError, AttributeError) as error:
        raise InputError(
            "driver_not_loaded",
            "instrument.driver: {name!r} cannot be loaded ({error}); reinstall its package",
            name=name,
            error=error,
        ) from error
    if not (isinstance(kind, type) and issubclass(kind, Driver)):
        raise InputError(
            "not_a_driver",
            "instrument.driver: {value} is not a subclass of nirmill_drivers.driver.Driver; "
            "correct its package's entry point",
            value=offered[name].value,
        )
    return kind
