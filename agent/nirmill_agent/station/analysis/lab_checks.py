"""Says when a product's models need checking against lab values."""

from collections.abc import Iterable

from nirmill_agent.model import Model, Prediction
from nirmill_agent.model.drift import DriftWatch
from nirmill_agent.model.harvest import SAMPLES_TO_CHECK, harvest_of, known_harvests
from nirmill_agent.station.acquisition.sample import Sample
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.analysis.catalog import Catalog
from nirmill_agent.station.config.settings import StationConfig


class LabChecks:
    def __init__(self, config: StationConfig, catalog: Catalog, alarms: Alarms) -> None:
        self._config = config
        self._catalog = catalog
        self._alarms = alarms
        self._scanned: dict[str, str] = {}
        #: By product and model id, so that a new model starts afresh.
        self._watches: dict[tuple[str, str], DriftWatch] = {}

    def harvest_of(self, sample: Sample, product: str | None) -> str:
        """Return a file's own harvest, else the product's setting, else the year of the scan."""
        setting = self._config.products[product].harvest if product else None
        columns = {name: [cell] for name, cell in sample.reading.columns.items()}
        return harvest_of(known_harvests(columns, 1, setting)[0], sample.time)

    def harvest(self, product: str) -> str:
        """Return the harvest that the station is taking in."""
        return self._scanned.get(product) or harvest_of(self._config.products[product].harvest)

    def add(
        self,
        sample: Sample,
        product: str,
        harvest: str,
        answers: Iterable[tuple[Model, Prediction]],
    ) -> None:
        """Follow a scan that was sound, of this product for certain, and made just now."""
        self._scanned[product] = harvest
        name = sample.label.sample if sample.label.is_named else None
        for model, prediction in answers:
            if (product, model.id) not in self._watches:
                self._watches[product, model.id] = DriftWatch(model)
            self._watches[product, model.id].add(prediction, name)
        self.review()

    def review(self) -> None:
        """Bring the alarm up to date, as after a model was replaced."""
        drifts = ((name, self._drift(name)) for name in self._config.products)
        self._alarms.set("drift", next((f"{name}: {why}" for name, why in drifts if why), None))

    def due(self, product: str, harvest: str) -> str | None:
        """Say why a check is due for scans of ``harvest``, and what to do."""
        if any(model.is_new_harvest(harvest) for model in self._catalog.models(product)):
            return (
                f"the calibration has not been checked on harvest {harvest}, so its intervals "
                f"are wider; send {SAMPLES_TO_CHECK} samples to the lab and adjust the model"
            )
        return self._drift(product)

    def _drift(self, product: str) -> str | None:
        watches = (
            self._watches.get((product, model.id)) for model in self._catalog.models(product)
        )
        return next(filter(None, (watch.finding() for watch in watches if watch)), None)
