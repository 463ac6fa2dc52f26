"""Where the dashboard listens, under which names, and what must protect it there."""

import ipaddress
import socket
import ssl
import time
from dataclasses import dataclass
from pathlib import Path

from nirmill_agent.mqtt import is_loopback
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError

# The pages of a hub that was just killed may hold the port a moment longer.
_BIND_PATIENCE_S = 1.0


@dataclass(frozen=True)
class Access:
    """Checked when made: there is no way to serve other machines in clear."""

    host: str = "127.0.0.1"
    port: int = 8080
    names: tuple[str, ...] = ()
    tls_cert: Path | None = None
    tls_key: Path | None = None
    behind_tls_proxy: bool = False

    def __post_init__(self) -> None:
        for name in self.names:
            if not name or "/" in name or ":" in name:
                given = option("hostname", name)
                raise InputError(
                    "bad_hostname",
                    "{given}: give the name alone, as in hub.example.org",
                    given=given,
                )
        if self.is_exposed and not self.is_encrypted:
            raise InputError(
                "needs_tls",
                "other machines could reach the dashboard, so it needs accounts, and it needs "
                "TLS; give {tls_cert_option} and {tls_key_option}, or {behind_tls_proxy_option}",
                tls_cert_option=option("tls_cert"),
                tls_key_option=option("tls_key"),
                behind_tls_proxy_option=option("behind_tls_proxy"),
            )
        if self.behind_tls_proxy and not self.names:
            raise InputError(
                "proxy_needs_hostname",
                "{behind_tls_proxy_option} needs the name that browsers use: {hostname_option}",
                behind_tls_proxy_option=option("behind_tls_proxy"),
                hostname_option=option("hostname"),
            )
        if self.tls_key or self.tls_cert:
            self._check_certificate()

    @property
    def is_exposed(self) -> bool:
        return self.behind_tls_proxy or not all(map(is_loopback, (self.host, *self.names)))

    @property
    def is_encrypted(self) -> bool:
        return self.behind_tls_proxy or self.tls_cert is not None

    @property
    def url(self) -> str:
        if self.behind_tls_proxy:
            return f"https://{self.names[0]}/"
        everywhere = self.host in ("0.0.0.0", "::")
        name = (*self.names, socket.gethostname() if everywhere else self.host)[0]
        scheme = "https" if self.tls_cert else "http"
        return f"{scheme}://{f'[{name}]' if ':' in name else name}:{self.port}/"

    def require_a_way_in(self, has_accounts: bool) -> None:
        if self.is_exposed and not has_accounts:
            raise InputError(
                "needs_accounts",
                "other machines could reach the dashboard, so it needs accounts; "
                "add one first, with: nirmill user add",
            )

    def is_declared(self, name: str) -> bool:
        return name in map(str.lower, self.names)

    def answers_to(self, name: str) -> bool:
        """Refuse foreign host names, which another site could point here. IP addresses are safe."""
        if is_loopback(name) or self.is_declared(name):
            return True
        if is_loopback(self.host):
            return False
        try:
            return bool(ipaddress.ip_address(name))
        except ValueError:
            machine = socket.gethostname().lower()
            return name in (self.host.lower(), machine, f"{machine}.local")

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        deadline = time.monotonic() + _BIND_PATIENCE_S
        while True:
            try:
                return socket.create_server((self.host, self.port), family=family)
            except OSError as error:
                if time.monotonic() > deadline:
                    raise InputError(
                        "cannot_listen",
                        "cannot serve the dashboard: {cause}; "
                        "choose another {port_option} or {host_option}",
                        cause=error.strerror,
                        port_option=option("port"),
                        host_option=option("host"),
                    ) from None
                time.sleep(0.05)

    def _check_certificate(self) -> None:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.tls_cert or "", self.tls_key, password="")
        except OSError as error:
            raise InputError(
                "bad_tls_files",
                "{tls_cert_option} and {tls_key_option} must name a readable PEM certificate and "
                "its own unencrypted key ({error})",
                tls_cert_option=option("tls_cert"),
                tls_key_option=option("tls_key"),
                error=error,
            ) from None
