"""What a mill's folder holds, and the keys and passwords that it makes for itself."""

import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomlkit

from nirmill.mill.broker import free_port
from nirmill_agent.files import replacing
from nirmill_agent.protocol.signing import create_key
from nirmill_agent.station.config.file import read_toml
from nirmill_drivers.errors import InputError

STATION_FILE = "station.toml"
KEY = "rollout.key"
#: The name on its hub's receipts. It differs from "hub", so a group's hub can collect too.
HUB_NAME = "local"
_SECRETS = "secrets"
_OWN_ACCOUNT = {"username": "station", "password_file": f"{_SECRETS}/station"}
_HUB_FLAGS = {
    "url": "--mqtt",
    "ca_file": "--mqtt-ca",
    "cert_file": "--mqtt-cert",
    "key_file": "--mqtt-key",
    "username": "--mqtt-user",
    "password_file": "--mqtt-password-file",
    "publishes_per_s": "--mqtt-publishes-per-s",
}


class MillFolder:
    """Begins the station's file with the keys and the broker. The set-up page adds the rest."""

    def __init__(self, path: Path) -> None:
        self.path, self.file = path, path / STATION_FILE
        if not self.file.exists() and any(it.suffix == ".db" for it in path.iterdir()):
            raise InputError(
                "not_a_mill_folder",
                "{path}: is a station's or a hub's data folder; give a mill one of its own",
                path=path,
            )
        if not (path / KEY).exists():
            create_key(path / KEY)
        self.accounts = {name: self._password(name) for name in ("hub", "station")}
        if not self.file.exists():
            own = {
                "rollout": {"public_keys": ["rollout.pub"]},
                "storage": {"consumers": [HUB_NAME]},
            }
            self._write(tomlkit.dumps(own))

    def prepare_broker(self) -> int | None:
        """Return the port for its own broker; None once the station's file names another."""
        table = self._broker()
        if table and not _OWN_ACCOUNT.items() <= table.items():
            return None
        known = 0
        with suppress(KeyError, ValueError):
            known = urlsplit(table["url"]).port or 0
        if (port := free_port(known)) != known:
            document = tomlkit.parse(self.file.read_text(encoding="utf-8-sig"))
            document["mqtt"] = {"url": f"mqtt://127.0.0.1:{port}", **_OWN_ACCOUNT}
            self._write(document.as_string())
        return port

    def hub_options(self) -> list[str]:
        """On a group's broker, the hub shares the station's account, and keeps to its site."""
        table, options = self._broker(), ["--name", HUB_NAME]
        if _OWN_ACCOUNT.items() <= table.items():
            table |= {"username": "hub", "password_file": f"{_SECRETS}/hub"}
        else:
            options += ["--site", str(read_toml(self.file).get("site"))]
        if table.pop("allow_clear_password", False):
            options.append("--mqtt-allow-clear-password")
        if others := table.keys() - {*_HUB_FLAGS, "keepalive_s"}:
            raise InputError(
                "mill_broker_key",
                "{file}: the mill's own hub cannot use mqtt.{key}; give a password_file, and no id",
                file=self.file,
                key=min(others),
            )
        return options + [
            f"{flag}={table[key]}" for key, flag in _HUB_FLAGS.items() if key in table
        ]

    def _broker(self) -> dict[str, Any]:
        table = read_toml(self.file).get("mqtt")
        return table if isinstance(table, dict) else {}

    def _password(self, account: str) -> str:
        (self.path / _SECRETS).mkdir(exist_ok=True, mode=0o700)
        if not (file := self.path / _SECRETS / account).exists():
            with replacing(file) as scratch:
                scratch.write_text(secrets.token_urlsafe(24))
                scratch.chmod(0o600)
        return file.read_text().strip()

    def _write(self, text: str) -> None:
        with replacing(self.file) as scratch:
            scratch.write_text(text, encoding="utf-8")
