"""The ``[modbus]`` table."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Annotated

from msgspec import Struct

from nirmill_drivers.errors import InputError
from nirmill_drivers.options import Between


class ModbusConfig(Struct, frozen=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Between(1, 65535)] = 5020
    values: list[str] = []
    clients: list[str] = []
    allow_writes: bool = False
    max_age_s: Annotated[float, Between(0.1, 65535)] = 300.0

    def __post_init__(self) -> None:
        try:
            is_local = self.host == "localhost" or ip_address(self.host).is_loopback
            networks = list(map(ip_network, self.clients))
        except ValueError as error:
            raise InputError(
                "bad_modbus_client", "{error}; write addresses such as 192.168.1.20", error=error
            ) from None
        if not (is_local or networks):
            raise InputError(
                "modbus_needs_clients",
                "a host beyond loopback needs clients, since Modbus has no password; "
                "list the PLC's address",
            )

    def admits(self, client: IPv4Address | IPv6Address) -> bool:
        return not self.clients or any(client in ip_network(each) for each in self.clients)
