"""The station's configuration, checked whole before anything starts."""

import hashlib
from functools import cached_property
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import asdict

from nirmill_agent.mqtt.settings import BrokerTable
from nirmill_agent.protocol.health import IDENTIFY
from nirmill_agent.protocol.verification import read_public_key
from nirmill_agent.protocol.wire import is_name
from nirmill_agent.results.rules import ProductTable
from nirmill_agent.station.config.file import read_toml
from nirmill_drivers.driver import Context, Driver
from nirmill_drivers.errors import InputError
from nirmill_drivers.instruments import create_driver
from nirmill_drivers.options import Between, parse_options
from nirmill_drivers.problems import Problem


class ScanConfig(Struct, frozen=True):
    trigger: Literal["interval", "presence", "command"] = "interval"
    every_s: Annotated[float, Between(0)] = 1.0
    timeout_s: Annotated[float, Between(0.1, 3600)] = 30.0
    repeats: Annotated[int, Between(1, 32)] = 1
    max_spread_au: Annotated[float, Between(0)] = 0.05
    empty_absorbance: Annotated[float, Between(0.1)] = 1.3
    stable_scans: Annotated[int, Between(2, 32)] = 2
    stable_au: Annotated[float, Between(0)] = 0.01
    stuck_s: Annotated[float, Between(0)] = 600.0
    id_expires_s: Annotated[float, Between(0.1)] = 120.0
    history_after_s: Annotated[float, Between(1)] = 300.0


class ReferenceConfig(Struct, frozen=True):
    max_age_s: Annotated[float, Between(0.1)] = 8 * 3600.0
    max_drift_c: Annotated[float, Between(0.1)] = 5.0
    max_change: Annotated[float, Between(0.001, 1)] = 0.1
    min_lamp_level: Annotated[float, Between(0, 1)] = 0.8


class TemperatureConfig(Struct, frozen=True):
    min_c: float = 0.0
    max_c: float = 50.0

    def __post_init__(self) -> None:
        if self.min_c >= self.max_c:
            raise InputError("bad_temperature_range", "min_c must be below max_c")


class StorageConfig(Struct, frozen=True):
    budget_mb: Annotated[float, Between(0.2, 1e9)] = 4000.0
    consumers: list[str] = field(default_factory=lambda: ["hub"])
    prune_unreceipted: bool = False
    backlog_per_s: Annotated[float, Between(1)] = 200.0

    def __post_init__(self) -> None:
        for consumer in self.consumers:
            _require_name("consumers", consumer)
        if not self.consumers and not self.prune_unreceipted:
            raise InputError(
                "no_consumers",
                "consumers is empty, so nothing could ever be pruned; "
                "name one, or set prune_unreceipted = true",
            )


class RolloutConfig(Struct, frozen=True, dict=True):
    public_keys: list[Path] = []

    def __post_init__(self) -> None:
        _ = self.keys

    @cached_property
    def keys(self) -> list[bytes]:
        """Read with the configuration, so that a bad key stops the start."""
        return list(map(read_public_key, self.public_keys))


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


class BarcodeConfig(Struct, frozen=True):
    port: Path
    baud: Annotated[int, Between(300, 4_000_000)] = 9600


class _Products(Struct, frozen=True):
    products: dict[str, ProductTable]


class _File(Struct, frozen=True):
    site: str
    station: str
    data_dir: Path
    instrument: dict[str, Any]
    products: dict[str, ProductTable] = {}
    identify: Path | None = None
    remote_commands: bool = False
    home_assistant: bool = False
    scan: ScanConfig = ScanConfig()
    references: ReferenceConfig = ReferenceConfig()
    temperature: TemperatureConfig = TemperatureConfig()
    storage: StorageConfig = field(default_factory=StorageConfig)
    rollout: RolloutConfig = RolloutConfig()
    barcode: BarcodeConfig | None = None
    modbus: ModbusConfig | None = None
    mqtt: BrokerTable | None = None


class StationConfig(_File, frozen=True, kw_only=True):
    """The file's keys, its ``path``, and a ``digest`` that changes when any key does."""

    path: Path
    digest: str = ""

    def __post_init__(self) -> None:
        _require_name("site", self.site)
        _require_name("station", self.station)
        if not (self.products or self.rollout.public_keys):
            raise InputError(
                "no_products", "products is empty; add a table such as [products.wheat]"
            )
        if self.identify and IDENTIFY in self.products:
            raise InputError(
                "reserved_product_name",
                "products.{identify}: the identity model has that name; rename it",
                identify=IDENTIFY,
            )
        if not isinstance(self.instrument.get("driver"), str):
            raise InputError(
                "no_driver", 'instrument.driver is missing; for example driver = "nirscan"'
            )

    @property
    def driver(self) -> str:
        return str(self.instrument["driver"])

    @property
    def folder(self) -> Path:
        return self.path.absolute().parent

    def create_driver(self, context: Context | None = None) -> Driver:
        """Check the ``[instrument]`` options and return a driver that is not yet open."""
        options = {key: value for key, value in self.instrument.items() if key != "driver"}
        try:
            driver = create_driver(self.driver, options, context or Context(self.folder))
            if driver.recorded:
                _require_no_window(self)
        except InputError as error:
            raise InputError(Problem.at(self.path, error)) from None
        return driver


def load_config(path: Path) -> StationConfig:
    """Raise `InputError`, naming file and key. The driver checks its own table when created."""
    table = read_toml(path)
    try:
        file = parse_options(_File, table, "", path.absolute().parent)
        digest = hashlib.sha256(msgspec.json.encode(table, order="sorted")).hexdigest()
        return StationConfig(**asdict(file), path=path, digest=digest)
    except InputError as error:
        raise InputError(Problem.at(path, error)) from None


def read_products(path: Path) -> dict[str, ProductTable]:
    """Return the ``[products.NAME]`` tables of a file, which may be a whole station's."""
    table = read_toml(path)
    wanted = {key: it for key, it in table.items() if key not in _File.__struct_fields__}
    try:
        wanted["products"] = table.get("products") or None
        return parse_options(_Products, wanted, "", path.absolute().parent).products
    except InputError as error:
        raise InputError(Problem.at(path, error)) from None


def _require_no_window(config: StationConfig) -> None:
    reason = f"the {config.driver} driver gives finished scans, each of which is one result"
    if config.scan.trigger == "presence":
        raise InputError(
            "no_presence_trigger",
            "scan.trigger cannot be 'presence': {reason}; use 'interval'",
            reason=reason,
        )
    if config.scan.repeats > 1:
        raise InputError("no_repeats", "scan.repeats must be 1: {reason}", reason=reason)


def _require_name(key: str, name: str) -> None:
    if not is_name(name):
        raise InputError(
            "bad_topic_name",
            "{key} becomes part of MQTT topics, so it cannot be {name!r}; "
            "use up to 64 letters, digits, '-', '_' and '.'",
            key=key,
            name=name,
        )
