"""Which model serves each slot of each product, and the checks that a model must pass."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from nirmill_agent.files import replacing
from nirmill_agent.model import Model, ModelError
from nirmill_agent.model.archive import ModelFiles, sha256
from nirmill_agent.model.card import Source
from nirmill_agent.model.checks import last_checked
from nirmill_agent.model.harvest import When
from nirmill_agent.model.runtime import read_model_file
from nirmill_agent.protocol.health import IDENTIFY, ActiveModel
from nirmill_agent.protocol.results import Findings
from nirmill_agent.protocol.wire import encode
from nirmill_agent.results.findings import answers_of
from nirmill_agent.results.limits import Limit
from nirmill_agent.station.analysis.recognition.recogniser import Recogniser, require_identifier
from nirmill_agent.station.config.settings import StationConfig
from nirmill_drivers.driver import Context, Identity
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem
from nirmill_drivers.spectra import AxisUnit, Quantity


class Pushed(msgspec.Struct):
    history: list[str]
    why: str
    source: Source


class PushState(msgspec.Struct):
    """Kept apart from the journal, so that damage there cannot reopen old pushes to replay."""

    counter: int = 0
    slots: dict[str, Pushed] = {}


@dataclass(frozen=True)
class Slot:
    """``history`` holds the SHA-256 of the configured file, then of each model pushed over it.

    ``source`` is the configured file's. A model retrained from an export knows only absorbance,
    and pushing it does not change what the instrument saves.
    """

    model: Model
    why: str
    history: list[str]
    source: Source
    fault: str | None = None

    def describe(self, name: str, now: When | None = None) -> ActiveModel:
        described = ActiveModel(
            slot=name,
            id=self.model.id,
            source="pushed" if len(self.history) > 1 and not self.fault else "configured",
            why=self.why,
            targets=self.model.outputs,
            simulated=self.model.card["simulated"],
            previous=self.history[-2] if len(self.history) > 1 else None,
        )
        if now and "harvests" in self.model.card:
            described["harvests"] = self.model.card["harvests"]
            described["checked"] = len(self.model.cover(now).checked) == len(self.model.targets)
        return described


class Catalog:
    """Loads and checks all models. Only `keep_copies`, `spend` and `switch` write to the disk."""

    def __init__(self, config: StationConfig) -> None:
        self.files = ModelFiles(config.data_dir)
        self._config = config
        self._state_path = config.data_dir / "pushed.json"
        self.state = self._read_state()
        self._loaded: dict[str, Model] = {}
        self.slots = {
            name: {slot: self._load_slot(name, slot, path) for slot, path in paths.items()}
            for name, paths in config.slots.items()
        }
        del self._loaded
        for name in self.slots:
            self._check_product(name, self.models(name))
        self._check_registers()
        self.recogniser = self._new_recogniser()

    @property
    def identify(self) -> Slot | None:
        """The model that recognises the product."""
        return self.slots[IDENTIFY][IDENTIFY] if self._config.identify else None

    def models(self, product: str) -> list[Model]:
        return [slot.model for slot in self.slots[product].values()]

    def all_models(self) -> list[Model]:
        return [model for product in self.slots for model in self.models(product)]

    def check_dates(self) -> dict[str, str]:
        """By model id, when each was last checked against the lab, if its card says."""
        return {it.id: day for it in self.all_models() if (day := last_checked(it.card))}

    def example(self, product: str) -> Findings:
        """Return findings without numbers, which show the parts of this product's results."""
        return self._config.products[product].derive(answers_of(self.models(product))[0])

    def driver_context(self) -> Context:
        """Have files read as `predict` reads them, as far as the models agree on how."""
        sources = [slot.source for slots in self.slots.values() for slot in slots.values()]
        quantities = {Quantity(source["quantity"]) for source in sources}
        units = {AxisUnit(source["axis"]) for source in sources}
        axes = [model.wavelengths_nm for model in self.all_models()]
        return Context(
            self._config.folder,
            usual_quantity=quantities.pop() if len(quantities) == 1 else None,
            usual_unit=units.pop() if len(units) == 1 else None,
            needed_nm=(min(axis[0] for axis in axes), max(axis[-1] for axis in axes)),
        )

    def limits(self, product: str) -> Mapping[str, Limit]:
        return self._config.products[product].limits

    def check_replacement(self, product: str, slot: str, model: Model) -> None:
        models = {name: each.model for name, each in self.slots[product].items()}
        self._check_product(product, (models | {slot: model}).values())

    def _new_recogniser(self) -> Recogniser:
        products = {name: self.models(name) for name in self._config.products}
        identifier = self.identify.model if self.identify else None
        return Recogniser(products, self._config.grains, identifier)

    def _check_product(self, product: str, models: Iterable[Model]) -> None:
        if product not in self._config.products:
            require_identifier(next(iter(models)), self._config.grains)
            return
        try:
            self._config.products[product].check(*answers_of(list(models)))
        except InputError as error:
            raise InputError(
                "product_misconfigured",
                "{path}: products.{product}.{error}",
                path=self._config.path,
                product=product,
                error=error,
            ) from None

    def _check_registers(self) -> None:
        known = {name for it in self._config.products for name in self.example(it)["values"]}
        for name in self._config.modbus.values if self._config.modbus else ():
            if name not in known:
                raise InputError(
                    "no_modbus_value",
                    "{path}: modbus.values: no product gives {name}; there are: {known}",
                    path=self._config.path,
                    name=name,
                    known=", ".join(sorted(known)) or "none",
                )

    def keep_copies(self) -> None:
        """Keep the configured files, for tracing their results and for rolling back to them."""
        kept = [
            (path, self.slots[name][slot])
            for name, paths in self._config.slots.items()
            for slot, path in paths.items()
        ]
        for path, loaded in kept:
            content = read_model_file(path)
            if sha256(content) != loaded.history[0]:
                raise ModelError(
                    "changed_at_start",
                    "{path}: changed while the station started; start again",
                    path=path,
                )
            self.files.keep(content)

    def spend(self, counter: int) -> None:
        self._write_state(PushState(counter, self.state.slots))

    def switch(self, product: str, slot: str, model: Model, history: list[str], why: str) -> None:
        """Activate the last of ``history``. One rename decides which model a restart finds."""
        source = self.slots[product][slot].source
        slots = self.state.slots | {f"{product}/{slot}": Pushed(history, why, source)}
        self._write_state(PushState(self.state.counter, slots))
        self.slots[product][slot] = Slot(model, why, history, source)
        self.recogniser = self._new_recogniser()

    def _load_slot(self, product: str, slot: str, path: Path) -> Slot:
        content = read_model_file(path)
        base, why, fault = sha256(content), f"configured as {path.name}", None
        history = [base]
        pushed = self.state.slots.get(f"{product}/{slot}")
        if pushed and pushed.history[0] != base:
            why += ", which has changed since the last push"
        elif pushed:
            history = pushed.history
            try:
                return Slot(self.files.load(history[-1]), pushed.why, history, pushed.source)
            except ModelError as error:
                why += ", because the pushed model cannot be loaded"
                fault = Problem(
                    "pushed_model_unusable",
                    "{product} uses {name} instead of its pushed model: {error}; push again",
                    product=product,
                    name=path.name,
                    error=error,
                )
        if base not in self._loaded:
            self._loaded[base] = Model(content, str(path))
        model = self._loaded[base]
        return Slot(model, why, history, model.card["source"], fault)

    def _read_state(self) -> PushState:
        try:
            return msgspec.json.decode(self._state_path.read_bytes(), type=PushState)
        except (FileNotFoundError, NotADirectoryError):
            return PushState()
        except (msgspec.DecodeError, UnicodeError):
            raise InputError(
                "slots_damaged",
                "{state_path}: damaged; delete it to use the configured models, then push again",
                state_path=self._state_path,
            ) from None

    def _write_state(self, state: PushState) -> None:
        with replacing(self._state_path) as scratch:
            scratch.write_bytes(encode(state))
        self.state = state


def require_fit(model: Model, identity: Identity | None) -> None:
    """Refuse a model that this instrument (None: one that is absent) can never feed."""
    if model.card["simulated"] and not (identity and identity.simulated):
        raise ModelError(
            "simulated_model",
            "{model}: was trained on simulated data, so it cannot judge real scans; "
            "train a model on real samples",
            model=model.name,
        )
    if identity is not None and identity.wavelengths_nm is not None:
        model.require_cover(identity.wavelengths_nm)
