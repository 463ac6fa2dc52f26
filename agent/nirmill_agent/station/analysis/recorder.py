"""Makes a result of a sample's scans, and holds on to it until the journal has it."""

import logging
from dataclasses import dataclass
from typing import Any

from nirmill_agent.protocol.results import Result
from nirmill_agent.protocol.wire import encodable, timestamp
from nirmill_agent.station import clock
from nirmill_agent.station.acquisition.optics import Optics
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.analysis.catalog import Catalog
from nirmill_agent.station.analysis.judge import judge, misfit
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.journal.store import StorageError
from nirmill_drivers.driver import Reading

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Held:
    result: dict[str, Any]
    scan: dict[str, Any]
    reading: Reading
    state: dict[str, Any]


class Recorder:
    def __init__(
        self, journal: Journal, catalog: Catalog, optics: Optics, alarms: Alarms, driver: str
    ) -> None:
        self._journal = journal
        self._catalog = catalog
        self._optics = optics
        self._alarms = alarms
        self._driver = driver
        self._held: _Held | None = None

    async def record(
        self, readings: list[Reading], product: str, sample: str | None, kind: str, **state: Any
    ) -> Result:
        """Judge and commit. Nothing is awaited in between, so no model can change midway."""
        scans, models = self._optics.scans(readings), self._catalog.models(product)
        result = {
            "time": timestamp(),
            "clock_synced": clock.is_synced(),
            "simulated": scans.simulated,
            "instrument": {"driver": self._driver, "serial": scans.serial},
            "reference": self._optics.references.id,
            "replayed": False,
            "kind": kind,
            "product": product,
            "sample": sample and encodable(sample),
            **judge(scans, models, self._catalog.limits(product) if kind == "sample" else {}),
        }
        scan = {"wavelengths_nm": scans.wavelengths_nm.tolist(), "absorbance": scans.mean.tolist()}
        if len(scans.repeats) > 1:
            scan["repeats"] = scans.repeats.tolist()
        misfits = (misfit(model, scans) for model in models)
        self._alarms.set("model_misfit", next(filter(None, misfits), None))
        self._held = _Held(result, scan, readings[-1], state)
        return await self._commit(self._held)

    async def retry(self) -> None:
        """Commit a result that the journal could not take before, or raise `StorageError`."""
        if self._held is not None:
            await self._commit(self._held)

    async def _commit(self, held: _Held) -> Result:
        keys = filter(None, (held.reading.key, held.reading.batch_key))
        try:
            result = self._journal.add_result(held.result, held.scan, keys, **held.state)
        except StorageError as error:
            message = f"scanning has stopped, and one result waits in memory: {error}"
            self._alarms.set("journal", message)
            raise StorageError(message) from None
        self._held = None
        self._alarms.set("journal", None)
        log.debug("result %s: %s, %s", result["seq"], result["sample"], result["status"])
        await self._optics.instrument.committed(held.reading)
        return result
