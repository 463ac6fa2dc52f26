"""Where the broker is, and how both sides prove who they are."""

import ipaddress
import os
import ssl
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from nirmill_drivers.errors import InputError

PASSWORD_VARIABLE = "NIRMILL_MQTT_PASSWORD"

_PORTS = {"mqtt": 1883, "mqtts": 8883}


def is_loopback(host: str) -> bool:
    """Whether a host is this machine for certain, with no name lookup to trust."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def read_secret(file: Path | None, variable: str) -> str | None:
    """Return the line in ``file``, or else the environment variable if it is set."""
    if file is None:
        return os.environ.get(variable) or None
    try:
        secret = file.read_text(encoding="utf-8-sig").strip("\r\n")
    except OSError as error:
        raise InputError(
            "password_unreadable",
            "{file}: cannot read the password ({cause})",
            file=file,
            cause=error.strerror,
        ) from None
    except UnicodeError:
        raise InputError(
            "password_not_utf8", "{file}: save the password as UTF-8 text", file=file
        ) from None
    if not secret or "\n" in secret:
        raise InputError(
            "password_file_crowded", "{file}: must hold the password alone, on one line", file=file
        )
    return secret


@dataclass(frozen=True)
class BrokerSettings:
    """Checked when made, so that a mistake shows at start-up and before any connection."""

    url: str
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    allow_clear_password: bool = False
    keepalive_s: int = 10
    client_id: str | None = None
    publishes_per_s: float | None = None

    def for_role(self, role: str) -> Self:
        """For a further connection of the same program, which needs a client id of its own."""
        return replace(self, client_id=self.client_id and f"{self.client_id}-{role}")

    def __post_init__(self) -> None:
        host, _ = self.address
        if not 5 <= self.keepalive_s <= 3600:
            raise InputError(
                "bad_keepalive",
                "keepalive_s is {keepalive_s}; choose 5 to 3600",
                keepalive_s=self.keepalive_s,
            )
        if self.publishes_per_s is not None and not self.publishes_per_s >= 1:
            raise InputError(
                "bad_publish_rate",
                "publishes_per_s is {publishes_per_s}; choose 1 or more",
                publishes_per_s=self.publishes_per_s,
            )
        if self.password is not None and self.username is None:
            raise InputError("password_without_user", "a broker password needs a username too")
        if self.key_file and not self.cert_file:
            raise InputError("key_without_certificate", "a client key needs its certificate too")
        if self.uses_tls:
            self.tls_context()
        elif self.ca_file or self.cert_file:
            raise InputError(
                "certificates_without_tls",
                "certificates are given but {url} has no TLS; use mqtts://",
                url=self.url,
            )
        elif self.password is not None and not (is_loopback(host) or self.allow_clear_password):
            raise InputError(
                "password_in_clear",
                "the password would travel to {host} unencrypted; "
                "use mqtts://, or inside a VPN switch on the option allow_clear_password",
                host=host,
            )

    @property
    def uses_tls(self) -> bool:
        return urlsplit(self.url).scheme == "mqtts"

    @property
    def address(self) -> tuple[str, int]:
        # These messages never quote the URL: a mistaken one may hold a password.
        if "@" in self.url:
            raise InputError(
                "password_in_url",
                "the broker's url must hold no user or password; "
                "give the user and the password's file as options of their own",
            )
        try:
            parts = urlsplit(self.url)
            if parts.hostname and parts.port != 0 and not (parts.path.strip("/") or parts.query):
                return parts.hostname, parts.port or _PORTS[parts.scheme]
        except (KeyError, ValueError):
            pass
        raise InputError(
            "bad_broker_url",
            "the broker's url must look like mqtt://HOST:1883 or mqtts://HOST:8883",
        )

    def tls_context(self) -> ssl.SSLContext:
        context = trusting(self.ca_file)
        if self.cert_file:
            try:
                context.load_cert_chain(self.cert_file, self.key_file, password="")
            except OSError as error:
                raise InputError(
                    "bad_client_certificate",
                    "{cert_file}: needs a readable PEM certificate and its own unencrypted key, "
                    "in {key_file} ({error})",
                    cert_file=self.cert_file,
                    key_file=self.key_file or "the same file",
                    error=error,
                ) from None
        return context


@dataclass(frozen=True)
class BrokerTable(BrokerSettings):
    """An ``[mqtt]`` table, whose password may also lie in a file or in the environment."""

    password_file: Path | None = None
    password_env: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        file, variable = self.password_file, self.password_env
        if [self.password, file, variable].count(None) < 2:
            raise InputError(
                "several_passwords", "give only one of password, password_file and password_env"
            )
        if self.password is None and (file or variable or self.username is not None):
            object.__setattr__(self, "password", read_secret(file, variable or PASSWORD_VARIABLE))
            if variable and self.password is None:
                raise InputError(
                    "password_variable_unset", "the variable that password_env names is not set"
                )
        super().__post_init__()


def trusting(ca_file: Path | str | None) -> ssl.SSLContext:
    """Verify chain and host name, against ``ca_file`` or else the system's authorities."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise InputError(
            "bad_ca_file",
            "{ca_file}: not a readable PEM certificate ({error})",
            ca_file=ca_file,
            error=error,
        ) from None
    # Python 3.13 turns this on, and then rejects most home-made authorities.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
