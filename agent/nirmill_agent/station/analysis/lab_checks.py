"""Says when a product's models need checking against lab values."""

from collections.abc import Iterable
from datetime import date

from nirmill_agent.model import Model, Prediction
from nirmill_agent.model.checks import SAMPLES_TO_CHECK
from nirmill_agent.model.drift import DriftWatch
from nirmill_agent.model.harvest import When, harvest_columns, stated_harvest
from nirmill_agent.results.rules import Rules
from nirmill_agent.station.acquisition.sample import Sample
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.analysis.catalog import Catalog
from nirmill_drivers.problems import Problem


class LabChecks:
    def __init__(self, catalog: Catalog, alarms: Alarms) -> None:
        self._catalog = catalog
        self._alarms = alarms
        self._scanned: dict[str, str] = {}
        #: By product and model id, so that a new model starts afresh.
        self._watches: dict[tuple[str, str], DriftWatch] = {}

    def when(self, sample: Sample, product: str | None, rules: Rules | None) -> When:
        columns, day = sample.reading.columns, sample.time.astimezone().date()
        stated = stated_harvest(columns[name] for name in harvest_columns(columns))
        return (
            self._when(product, rules.when(day, stated)) if product and rules else When(stated, day)
        )

    def now(self, product: str) -> When:
        """Place a scan of what the station is taking in, as if it were made now."""
        rules = self._catalog.products[product]
        return self._when(product, rules.when(date.today(), self._scanned.get(product, "")))

    def add(
        self,
        sample: Sample,
        product: str,
        when: When,
        answers: Iterable[tuple[Model, Prediction]],
    ) -> None:
        """Follow a scan that was sound, of this product for certain, and made just now."""
        self._scanned[product] = when.harvest
        name = sample.label.sample if sample.label.is_named else None
        for model, prediction in answers:
            if (product, model.id) not in self._watches:
                self._watches[product, model.id] = DriftWatch(model)
            self._watches[product, model.id].add(prediction, name)
        self.review()

    def review(self) -> None:
        """Bring the alarm up to date, as after a model was replaced."""
        in_force = {model.id for model in self._catalog.loaded.values()}
        self._watches = {key: it for key, it in self._watches.items() if key[1] in in_force}
        drifts = ((name, self._drift(name)) for name in self._catalog.products)
        self._alarms.set(
            "drift", next((Problem.at(name, why) for name, why in drifts if why), None)
        )

    def due(self, product: str, when: When) -> str | None:
        """Say why a check is due for such scans, and what to do."""
        for model in self._catalog.models(product):
            cover = model.cover(when._replace(is_drifting=False))
            if "harvests" in model.card and len(cover.checked) < len(model.targets):
                why = next(
                    iter(cover.ended.values()),
                    Problem(
                        "harvest_unchecked", "it has no check for harvest {name}", name=when.name
                    ),
                )
                return Problem(
                    "check_due",
                    "the calibration's intervals are wider, since {why}; "
                    "send {samples_to_check} samples to the lab and adjust the model",
                    why=why,
                    samples_to_check=SAMPLES_TO_CHECK,
                )
        return self._drift(product)

    def _when(self, product: str, when: When) -> When:
        return when._replace(is_drifting=bool(self._drift(product)))

    def _drift(self, product: str) -> str | None:
        watches = (
            self._watches.get((product, model.id)) for model in self._catalog.models(product)
        )
        return next(filter(None, (watch.finding() for watch in watches if watch)), None)
