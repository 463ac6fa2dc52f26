"""Reads STATION.toml as far as a command needs to find the running station."""

import tomllib
from pathlib import Path
from typing import Any

from nirmill_drivers.errors import InputError

_MAX_BYTES = 1 << 20


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise InputError(
                "config_too_large",
                "{path}: over 1 MiB, so not a station's configuration file",
                path=path,
            )
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(
            "config_unreadable",
            "{path}: {cause}; give the station's .toml file",
            path=path,
            cause=error.strerror,
        ) from None
    except UnicodeError:
        raise InputError(
            "config_not_utf8",
            "{path}: not UTF-8 text; give the .toml file, saved as UTF-8",
            path=path,
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            "config_not_toml", "{path}: not valid TOML: {error}", path=path, error=error
        ) from None


def data_dir_of(path: Path) -> Path:
    """Return the data folder without reading the secrets that the file refers to."""
    folder = read_toml(path).get("data_dir")
    if not isinstance(folder, str):
        raise InputError("bad_data_dir", "{path}: data_dir must be a path in quotes", path=path)
    return path.absolute().parent / Path(folder).expanduser()
