"""The drivers, each imported only when a station names it."""

from collections.abc import Mapping
from typing import Any

from nirmill_drivers.driver import Context, Driver
from nirmill_drivers.errors import InputError
from nirmill_drivers.plugins import load, load_plug_in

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
    target, extra = BUILT_IN.get(name, (None, None))
    kind: type[Driver] = load(f"{__name__}.{target}", extra) if target else _plugged_in(name)
    return kind(options, context)


def _plugged_in(name: str) -> Any:
    from importlib.metadata import entry_points

    offered = entry_points(group="nirmill.drivers")
    if name not in offered.names:
        known = ", ".join([*BUILT_IN, *sorted(offered.names)])
        raise InputError(
            "no_such_driver",
            "instrument.driver: there is no driver {name!r}; use one of {known}",
            name=name,
            known=known,
        )
    return load_plug_in(
        offered[name],
        "a subclass of nirmill_drivers.driver.Driver",
        lambda found: isinstance(found, type) and issubclass(found, Driver),
    )
