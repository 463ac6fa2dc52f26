"""The station's configuration, checked whole before anything starts."""

import hashlib
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import asdict

from nirmill_agent.model.harvest import When, harvest_name, last_start
from nirmill_agent.mqtt.settings import BrokerTable
from nirmill_agent.protocol.health import IDENTIFY
from nirmill_agent.protocol.signatures.verification import read_public_key
from nirmill_agent.protocol.wire import is_name
from nirmill_agent.results.rules import Rules
from nirmill_agent.station.config.file import read_toml
from nirmill_agent.station.config.modbus import ModbusConfig
from nirmill_drivers.driver import Context, Driver
from nirmill_drivers.errors import InputError
from nirmill_drivers.instruments import create_driver
from nirmill_drivers.options import Between, parse_options
from nirmill_drivers.problems import Problem


class ProductConfig(Rules, frozen=True, kw_only=True):
    models: list[Path]
    harvest: int | str | None = None
    harvest_starts: str | None = None
    grain: str | None = None

    def __post_init__(self) -> None:
        if not self.models:
            raise InputError("no_models", "models is empty; list at least one .onnx file")
        if len(self.slots) < len(self.models):
            raise InputError(
                "models_named_alike", "models holds two files of one name; drop or rename one"
            )
        try:
            self.when(date.today())
        except ValueError:
            raise InputError(
                "bad_harvest_start", 'harvest_starts needs a month and a day, such as "07-01"'
            ) from None

    def when(self, day: date, stated: str = "") -> When:
        """Place a scan of this product. The harvest that its file states comes first."""
        start = None if self.harvest_starts is None else last_start(self.harvest_starts, day)
        return When(stated or harvest_name(self.harvest), day, start)

    @property
    def slots(self) -> dict[str, Path]:
        """A push names the model that it replaces by its file's name, without the ending."""
        return {path.stem: path for path in self.models}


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


class RolloutConfig(Struct, frozen=True):
    public_keys: list[Path] = []

    def __post_init__(self) -> None:
        self.read_keys()

    def read_keys(self) -> list[bytes]:
        return list(map(read_public_key, self.public_keys))


class BarcodeConfig(Struct, frozen=True):
    port: Path
    baud: Annotated[int, Between(300, 4_000_000)] = 9600


class _File(Struct, frozen=True):
    site: str
    station: str
    data_dir: Path
    products: dict[str, ProductConfig]
    instrument: dict[str, Any]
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
        if not self.products:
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
    def grains(self) -> dict[str, str]:
        """What each product is made of: its own name, unless it says otherwise."""
        return {name: product.grain or name for name, product in self.products.items()}

    @property
    def slots(self) -> dict[str, dict[str, Path]]:
        """Each model file, by the product and slot under which a push replaces it."""
        slots = {name: product.slots for name, product in self.products.items()}
        return slots | {IDENTIFY: {IDENTIFY: self.identify}} if self.identify else slots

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
