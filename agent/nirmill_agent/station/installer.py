"""Receives a pushed model: verifies, then fetches, then tests, and only then switches."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from nirmill_agent.messages import ChunkCommand, Manifest, PushCommand, timestamp
from nirmill_agent.model import Model, ModelError
from nirmill_agent.model.runtime import MAX_MODEL_BYTES
from nirmill_agent.model_files import sha256
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.answers import Answer, RefusalError
from nirmill_agent.station.catalog import Catalog, Slot, require_fit, require_honest
from nirmill_agent.station.config import StationConfig
from nirmill_agent.station.instrument import Instrument
from nirmill_agent.station.journal import Journal
from nirmill_agent.station.store import StorageError
from nirmill_drivers.errors import InputError, NirmillError

_ABANDONED_S = 120.0


@dataclass
class _Transfer:
    manifest: Manifest
    signer: str
    received: int = 0
    heard_at: float = field(default_factory=time.monotonic)


class Installer:
    def __init__(
        self,
        config: StationConfig,
        catalog: Catalog,
        instrument: Instrument,
        journal: Journal,
        alarms: Alarms,
    ) -> None:
        self._journal = journal
        self._config = config
        self._catalog = catalog
        self._instrument = instrument
        self._alarms = alarms
        self._part = config.data_dir / "incoming.part"
        self._transfer: _Transfer | None = None
        self._turn = asyncio.Lock()
        self._end_transfer()
        for leftover in (*config.data_dir.glob(".*.part"), *catalog.files.folder.glob(".*.part")):
            leftover.unlink()

    async def offer(self, command: PushCommand) -> Answer:
        async with self._turn:
            with self._refusals():
                manifest, signer = self._verify(command)
                slot = self._admit(manifest)
                if manifest["sha256"] == slot.history[-1] and not slot.fault:
                    return f"model {slot.model.id} was already active", {"model": slot.model.id}
                self._require_consent(manifest, slot)
                self._end_transfer()
                if manifest["rollback"]:
                    model = await asyncio.to_thread(self._catalog.files.load, manifest["sha256"])
                    return self._activate(manifest, signer, model)
                self._transfer = _Transfer(manifest, signer)
                return "send the file", {"received": 0}

    async def chunk(self, command: ChunkCommand) -> Answer:
        async with self._turn:
            transfer = self._transfer
            if transfer is None or command["counter"] != transfer.manifest["counter"]:
                raise RefusalError("the station expects no such chunk", interrupted=True)
            transfer.heard_at = time.monotonic()
            if command["offset"] != transfer.received:
                return "continue from here", {"received": transfer.received}
            with self._refusals():
                try:
                    return await self._receive(transfer, command)
                except BaseException:
                    self._end_transfer()
                    raise

    def record_changes(self) -> None:
        """Journal each slot whose model is not the one last journalled, whatever changed it."""
        slots = self._catalog.slots
        active = {f"{p}/{name}": slot for p in slots for name, slot in slots[p].items()}
        self._alarms.set("model", next(filter(None, (s.fault for s in active.values())), None))
        with suppress(StorageError):
            for place, slot in active.items():
                known: dict[str, str] = self._journal.store.recall("models", {})
                if known.get(place) != slot.model.id:
                    product, _, name = place.rpartition("/")
                    event = self._journal.draft_event(
                        "model",
                        "model_changed",
                        f"{place} now uses model {slot.model.id}, {slot.why}",
                        product=product,
                        slot=name,
                        model=slot.model.id,
                        previous=known.get(place),
                    )
                    self._journal.add_event(event, models=known | {place: slot.model.id})

    def drop_abandoned(self) -> None:
        transfer = self._transfer
        is_idle = transfer and time.monotonic() - transfer.heard_at > _ABANDONED_S
        if is_idle and not self._turn.locked():
            self._end_transfer()
            self._alarms.notice("push_refused", "a push broke off; the models are unchanged")

    def _verify(self, command: PushCommand) -> tuple[Manifest, str]:
        if not self._config.rollout.public_keys:
            raise InputError("this station accepts no push; set rollout.public_keys")
        from nirmill_agent.rollout.signing import verify

        return verify(command, self._config.rollout.public_keys)

    def _admit(self, manifest: Manifest) -> Slot:
        """Check a manifest whose signature holds, and use up its counter."""
        config, product = self._config, manifest["product"]
        if (manifest["site"], manifest["station"]) != (config.site, config.station):
            raise InputError(f"the push is for {manifest['site']}/{manifest['station']}")
        if manifest["counter"] <= self._catalog.state.counter:
            raise InputError("the push is a replay: its counter is not above the last; push again")
        self._catalog.spend(manifest["counter"])
        slot = self._catalog.slots.get(product, {}).get(manifest["slot"])
        if slot is None:
            raise InputError(f"the station has no slot {manifest['slot']} in a product {product}")
        if manifest["size"] > MAX_MODEL_BYTES:
            raise InputError(f"the model is larger than {MAX_MODEL_BYTES >> 20} MiB")
        if manifest["rollback"] and manifest["sha256"] not in slot.history[-2:]:
            raise InputError("that model is not the one before the active one; roll back again")
        return slot

    def _require_consent(self, manifest: Manifest, slot: Slot) -> None:
        if (steps := slot.model.card["provenance"]) and not manifest["replace_own"]:
            raise RefusalError(
                f"model {slot.model.id} is this unit's own (made by {steps[-1].get('kind')}); "
                "to replace it, confirm with --yes",
                needs_confirmation=True,
            )

    async def _receive(self, transfer: _Transfer, command: ChunkCommand) -> Answer:
        manifest = transfer.manifest
        transfer.received += len(command["data"])
        if transfer.received <= manifest["size"]:
            with self._part.open("ab") as part:
                part.write(command["data"])
            if not command["last"]:
                return "continue", {"received": transfer.received}
        if transfer.received != manifest["size"]:
            raise InputError(
                f"the file is truncated or padded: {transfer.received} bytes came, "
                f"but {manifest['size']} were signed"
            )
        model = await asyncio.to_thread(self._load_part, manifest["sha256"])
        self._end_transfer()
        return self._activate(manifest, transfer.signer, model)

    def _load_part(self, digest: str) -> Model:
        content = self._part.read_bytes()
        if sha256(content) != digest:
            raise ModelError("the file is not the one that was signed: its SHA-256 differs")
        model = Model(content, f"model {digest[:8]}")
        self._catalog.files.keep(content)
        return model

    def _activate(self, manifest: Manifest, signer: str, model: Model) -> Answer:
        product, name = manifest["product"], manifest["slot"]
        slots = self._catalog.slots[product]
        self._require_fit(model)
        self._catalog.check_product(
            product, [model if other == name else slot.model for other, slot in slots.items()]
        )
        _require_same_units(slots[name].model, model, self._catalog.limits(product))
        history = slots[name].history
        if manifest["rollback"]:
            history = history if history[-1] == manifest["sha256"] else history[:-1]
        elif history[-1] != manifest["sha256"]:
            history = [*history, manifest["sha256"]]
        verb = "rolled back" if manifest["rollback"] else "pushed"
        why = f"{verb} on {timestamp()} with key {signer}"
        self._catalog.switch(product, name, model, history, why)
        self.record_changes()
        return f"model {model.id} is active", {"model": model.id}

    def _require_fit(self, model: Model) -> None:
        instrument = self._instrument
        if instrument.identity is None:
            raise InputError("the instrument is not connected, so the model cannot be checked")
        require_fit(model, instrument.identity, instrument.recorded)
        if instrument.identity.wavelengths_nm is None and (last := instrument.last_reading):
            require_honest(model, last.simulated or instrument.identity.simulated)
            model.require_cover(last.wavelengths_nm)

    def _end_transfer(self) -> None:
        self._transfer = None
        with suppress(OSError):
            self._part.unlink()

    @contextmanager
    def _refusals(self) -> Iterator[None]:
        try:
            yield
        except (NirmillError, OSError) as error:
            self._alarms.notice("push_refused", f"a push was refused: {error}")
            raise


def _require_same_units(old: Model, new: Model, limited: Iterable[str]) -> None:
    """A limit's numbers mean something only in the unit that they were written for."""
    for target in set(limited) & set(old.targets):
        before, after = old.card["targets"][target], new.card["targets"][target]
        for what, was, now in (
            ("unit", before["unit"], after["unit"]),
            ("moisture basis", before["moisture_basis"], after["moisture_basis"]),
        ):
            if None not in (was, now) and was != now:
                raise InputError(
                    f"{target} has a limit, but its {what} would change from {was} to {now}; "
                    "change model and limit together, in the station's configuration"
                )
