"""The products in force, with their models loaded."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from nirmill_agent.model import Model, ModelError
from nirmill_agent.model.archive import ModelFiles, sha256
from nirmill_agent.model.checks import last_checked
from nirmill_agent.model.runtime import read_model_file
from nirmill_agent.protocol.health import IDENTIFY
from nirmill_agent.protocol.results import Findings
from nirmill_agent.results.findings import answers_of
from nirmill_agent.results.rules import Definition, ProductTable
from nirmill_agent.station.analysis.fitness import require_modbus_values
from nirmill_agent.station.analysis.recogniser import Recogniser, require_identifier
from nirmill_agent.station.analysis.versions import History, PushState
from nirmill_agent.station.config.settings import StationConfig
from nirmill_drivers.driver import Context
from nirmill_drivers.errors import InputError, NirmillError
from nirmill_drivers.problems import Problem
from nirmill_drivers.spectra import AxisUnit, Quantity


class Catalog:
    """Only `keep_copies`, `spend` and `switch` write to the disk.

    Attributes
    ----------
    definitions : those in force, with one for the model that recognises products
    products : the same without that one. It is changed in place, since the ledger holds it too
    histories : by product, the configured version and those pushed over it
    loaded : the models in force, by SHA-256
    faults : by product, why its last push is not in force
    check_dates : by model id, when each was last checked against the lab, if its card says
    """

    def __init__(self, config: StationConfig) -> None:
        self.files = ModelFiles(config.data_dir)
        self._config, self._state_path = config, config.data_dir / "pushed.json"
        self.state = PushState.read(self._state_path)
        self._paths: dict[str, Path] = {}
        self.loaded: dict[str, Model] = {}
        self.definitions: dict[str, Definition] = {}
        self.products: dict[str, Definition] = {}
        self.faults: dict[str, Problem] = {}
        self.check_dates: dict[str, str] = {}
        own = {name: self._define(table, table.files) for name, table in config.products.items()}
        if config.identify:
            own[IDENTIFY] = self._define(ProductTable(), {IDENTIFY: config.identify})
        self.histories = {
            name: self.state.history_of(name, own.get(name)) for name in own | self.state.products
        }
        for name, history in self.histories.items():
            if history.present:
                self.definitions[name] = self._runnable(name, history, history.present)
        try:
            self._check_together(self.definitions, self.loaded)
        except InputError as error:
            raise InputError(Problem.at(config.path, error)) from None
        unknown = self._paths.keys() - self.state.sources.keys()
        self.state.sources |= {it: self.load(it).card["source"] for it in unknown}
        self._refresh(self.loaded)

    def is_identifier(self, name: str) -> bool:
        return name == IDENTIFY and self._config.identify is not None

    def source(self, name: str) -> Literal["configured", "pushed"]:
        is_own = self.definitions.get(name) == self.histories[name].own
        return "configured" if is_own else "pushed"

    def how(self, name: str) -> str:
        """Say how the version in force came to be so."""
        if name in self.faults:
            return "in place of a pushed version that cannot run"
        return self.histories[name].how

    def load(self, digest: str) -> Model:
        """Return a model in force, or else load it from its configured file or the archive."""
        if digest in self.loaded:
            return self.loaded[digest]
        path = self._paths.get(digest)
        content = read_model_file(path) if path and path.exists() else b""
        return Model(content, str(path)) if sha256(content) == digest else self.files.load(digest)

    def slots(self, name: str) -> dict[str, Model]:
        return {slot: self.loaded[it] for slot, it in self.definitions[name].digests.items()}

    def models(self, product: str) -> list[Model]:
        return list(self.slots(product).values())

    def example(self, product: str) -> Findings:
        """Return findings without numbers, which show the parts of this product's results."""
        rules = self.products[product]
        rules.complete(findings := rules.derive(answers_of(self.models(product))[0]), {})
        return findings

    def driver_context(self) -> Context:
        """Have files read as `predict` reads them, as far as the configured models agree on how.

        A model retrained from stored scans knows only absorbance, and pushing it does not change
        what the instrument saves.
        """
        sources = [self.state.sources[digest] for digest in self._paths]
        quantities = {Quantity(source["quantity"]) for source in sources}
        units = {AxisUnit(source["axis"]) for source in sources}
        ends = [end for model in self.loaded.values() for end in model.wavelengths_nm[[0, -1]]]
        return Context(
            self._config.folder,
            usual_quantity=quantities.pop() if len(quantities) == 1 else None,
            usual_unit=units.pop() if len(units) == 1 else None,
            needed_nm=(min(ends), max(ends)) if ends else None,
        )

    def check(self, name: str, definition: Definition | None, new: Mapping[str, Model]) -> None:
        """Refuse a change that the station could not run. ``new`` has the models that it lacks."""
        models = {**self.loaded, **new}
        if definition:
            definition.check_with(name, [models[digest] for digest in definition.digests.values()])
        self._check_together(_with(self.definitions, name, definition), models)

    def keep_copies(self) -> None:
        """Keep the configured files, for tracing their results and for rolling back to them."""
        for digest, path in self._paths.items():
            content = read_model_file(path)
            if sha256(content) != digest:
                raise ModelError(
                    "changed_at_start",
                    "{path}: changed while the station started; start again",
                    path=path,
                )
            self.files.keep(content)
        # Store what edits of the station's file overrode, so that undoing one revives no push.
        edited = {name: self.histories[name] for name in self.state.products}
        if edited != self.state.products:
            self._save(replace(self.state, products=edited))

    def spend(self, counter: int) -> None:
        """Store a push's counter, so that the push cannot be replayed."""
        self._save(replace(self.state, counter=counter))

    def switch(self, name: str, history: History, new: Mapping[str, Model]) -> None:
        """Put a version in force. The state file is replaced whole, so a kill leaves either."""
        self._save(replace(self.state, products=self.state.products | {name: history}))
        self.histories[name] = history
        self.definitions = _with(self.definitions, name, history.present)
        self.faults.pop(name, None)
        self._refresh({**self.loaded, **new})

    def _save(self, state: PushState) -> None:
        state.write(self._state_path)
        self.state = state

    def _define(self, table: ProductTable, files: Mapping[str, Path]) -> Definition:
        digests = {slot: sha256(read_model_file(path)) for slot, path in files.items()}
        self._paths |= {digests[slot]: path for slot, path in files.items()}
        return Definition.of(table, digests)

    def _runnable(self, name: str, history: History, wanted: Definition) -> Definition:
        """Return ``wanted`` with its models loaded or, if that push cannot run, its stand-in.

        That is the configured version if it has the same rules. Otherwise the product collects.
        """
        own = history.own
        try:
            self.loaded |= {digest: self.load(digest) for digest in wanted.digests.values()}
            wanted.check_with(name, list(map(self.load, wanted.digests.values())))
            return wanted
        except NirmillError as error:
            if wanted is own and isinstance(error, ModelError):
                raise
            if wanted is own:
                raise InputError(Problem.at(self._config.path, error)) from None
            self.faults[name] = Problem(
                "push_unusable",
                "{product} cannot run what was pushed: {error}; push again",
                product=name,
                error=error,
            )
        if own and own.table == wanted.table:
            return self._runnable(name, history, own)
        return Definition.of(wanted, {})

    def _check_together(
        self, definitions: Mapping[str, Definition], models: Mapping[str, Model]
    ) -> None:
        if not (products := self._products_among(definitions)):
            return
        if self._config.identify:
            require_identifier(models[definitions[IDENTIFY].digests[IDENTIFY]], _grains(products))
        if self._config.modbus:
            require_modbus_values(self._config.modbus.values, products, models)

    def _products_among(self, definitions: Mapping[str, Definition]) -> dict[str, Definition]:
        return {name: it for name, it in definitions.items() if not self.is_identifier(name)}

    def _refresh(self, models: Mapping[str, Model]) -> None:
        digests = (it for each in self.definitions.values() for it in each.digests.values())
        self.loaded = {digest: models[digest] for digest in digests}
        self.check_dates |= {it.id: day for it in models.values() if (day := last_checked(it.card))}
        self.products.clear()
        self.products.update(self._products_among(self.definitions))
        identifier = self.slots(IDENTIFY)[IDENTIFY] if self._config.identify else None
        by_product = {name: self.models(name) for name in self.products}
        self.recogniser = Recogniser(by_product, _grains(self.products), identifier)


def _with(
    definitions: Mapping[str, Definition], name: str, definition: Definition | None
) -> dict[str, Definition]:
    return {key: it for key, it in {**definitions, name: definition}.items() if it}


def _grains(products: Mapping[str, Definition]) -> dict[str, str]:
    """What each product is made of: its own name, unless it says otherwise."""
    return {name: product.grain or name for name, product in products.items()}
