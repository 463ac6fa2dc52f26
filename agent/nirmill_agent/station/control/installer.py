"""Receives a pushed model: verifies, then fetches, then tests, and only then switches."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from nirmill_agent.model import Model, ModelError
from nirmill_agent.model.archive import sha256
from nirmill_agent.model.runtime import MAX_MODEL_BYTES
from nirmill_agent.protocol.push import ChunkCommand, FetchCommand, Manifest, Piece, PushCommand
from nirmill_agent.protocol.signatures.verification import find_signer
from nirmill_agent.protocol.wire import decode, timestamp
from nirmill_agent.station.acquisition.optics import Optics
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.analysis.catalog import Catalog, Slot, require_fit
from nirmill_agent.station.analysis.succession import changes_of_terms, disagreements
from nirmill_agent.station.config.settings import StationConfig
from nirmill_agent.station.control.answers import Answer, RefusalError
from nirmill_agent.station.journal.copying import ASIDE_PATTERN
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.journal.store import StorageError
from nirmill_drivers.errors import InputError, NirmillError
from nirmill_drivers.problems import Problem

_ABANDONED_S = 120.0
_SCANS_COMPARED = 50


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
        optics: Optics,
        journal: Journal,
        alarms: Alarms,
    ) -> None:
        self._journal = journal
        self._config = config
        self._keys = config.rollout.read_keys()
        self._catalog = catalog
        self._optics = optics
        self._alarms = alarms
        self._part = config.data_dir / "incoming.part"
        self._transfer: _Transfer | None = None
        self._turn = asyncio.Lock()
        self._end_transfer()
        for leftover in (*config.data_dir.glob(".*.part"), *catalog.files.folder.glob(".*.part")):
            leftover.unlink()
        self._restore_counter()

    def _restore_counter(self) -> None:
        """The last push's counter is kept twice, so that losing one file reopens no old push."""
        own, copy = self._catalog.state.counter, self._journal.store.recall("push_counter")
        if copy is None and not own and any(self._config.data_dir.glob(ASIDE_PATTERN)):
            # Both may be lost. Counters are times, so no earlier push had a higher one.
            copy = time.time_ns() // 1_000_000
        if copy and copy > own:
            self._catalog.spend(copy)
        self._journal.store.remember("push_counter", self._catalog.state.counter)

    async def offer(self, command: PushCommand) -> Answer:
        async with self._turn:
            with self._refusals():
                content, signature = command["manifest"], command["signature"]
                signer = await asyncio.to_thread(find_signer, content, signature, self._keys)
                manifest = decode(content, Manifest)
                slot = self._admit(manifest)
                if manifest["sha256"] == slot.history[-1] and not slot.fault:
                    return f"model {slot.model.id} was already active", {"model": slot.model.id}
                self._require_consent(manifest, slot)
                self._end_transfer()
                if manifest["rollback"]:
                    model = await asyncio.to_thread(self._catalog.files.load, manifest["sha256"])
                    self._require_usable(manifest, model)
                    await self._require_agreement(manifest, model)
                    return self._activate(manifest, signer, model)
                self._transfer = _Transfer(manifest, signer)
                return "send the file", {"received": 0}

    async def chunk(self, command: ChunkCommand) -> Answer:
        async with self._turn:
            transfer = self._transfer
            if transfer is None or command["counter"] != transfer.manifest["counter"]:
                raise RefusalError(
                    Problem("unexpected_chunk", "the station expects no such chunk"),
                    interrupted=True,
                )
            transfer.heard_at = time.monotonic()
            if command["offset"] != transfer.received:
                return "continue from here", {"received": transfer.received}
            with self._refusals():
                try:
                    return await self._receive(transfer, command)
                except BaseException:
                    self._end_transfer()
                    raise

    async def fetch(self, command: FetchCommand) -> Answer:
        """Give a hub a piece of an active model, so that it can check and adjust it."""
        if not (self._config.remote_commands or self._config.rollout.public_keys):
            # A calibration is its owner's property, and the broker's accounts may be anyone's.
            raise InputError(
                "fetch_not_allowed",
                "the station gives out its models only with remote_commands or a rollout key; "
                "upload the model's file instead",
            )
        wanted = command["model"]
        active = (slot for slots in self._catalog.slots.values() for slot in slots.values())
        slot = next((slot for slot in active if slot.model.id == wanted), None)
        digest = next((it for it in slot.history if it.startswith(wanted)), None) if slot else None
        if digest is None:
            raise InputError(
                "model_not_running", "the station runs no model {wanted}", wanted=wanted
            )
        with (self._catalog.files.folder / f"{digest}.onnx").open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(min(command["offset"], size))
            return "a piece of the file", {**Piece(data=file.read(command["length"]), size=size)}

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
                    self._journal.add_events([event], models=known | {place: slot.model.id})

    def drop_abandoned(self) -> None:
        transfer = self._transfer
        is_idle = transfer and time.monotonic() - transfer.heard_at > _ABANDONED_S
        if is_idle and not self._turn.locked():
            self._end_transfer()
            self._alarms.notice(
                "push_refused",
                Problem("push_broke_off", "a push broke off; the models are unchanged"),
            )

    def _admit(self, manifest: Manifest) -> Slot:
        """Check a manifest whose signature holds, and use up its counter."""
        config, product = self._config, manifest["product"]
        if (manifest["site"], manifest["station"]) != (config.site, config.station):
            raise InputError(
                "push_for_another",
                "the push is for {site}/{station}",
                site=manifest["site"],
                station=manifest["station"],
            )
        if manifest["counter"] <= self._catalog.state.counter:
            raise InputError(
                "push_replayed",
                "the push is a replay: its counter is not above the last; push again",
            )
        self._catalog.spend(manifest["counter"])
        self._journal.store.remember("push_counter", manifest["counter"])
        with suppress(StorageError):
            self._journal.store.save()
        slot = self._catalog.slots.get(product, {}).get(manifest["slot"])
        if slot is None:
            raise InputError(
                "no_such_slot",
                "the station has no slot {slot} in a product {product}",
                slot=manifest["slot"],
                product=product,
            )
        if manifest["size"] > MAX_MODEL_BYTES:
            raise InputError(
                "push_too_large",
                "the model is larger than {most_mib} MiB",
                most_mib=MAX_MODEL_BYTES >> 20,
            )
        if manifest["rollback"] and manifest["sha256"] not in slot.history[-2:]:
            raise InputError(
                "not_the_previous_model",
                "that model is not the one before the active one; roll back again",
            )
        return slot

    def _require_consent(self, manifest: Manifest, slot: Slot) -> None:
        if (steps := slot.model.card["provenance"]) and not manifest["replace_own"]:
            raise RefusalError(
                Problem(
                    "own_model",
                    "model {id} is this unit's own (made by {step}); "
                    "replacing it needs your agreement",
                    id=slot.model.id,
                    step=steps[-1].get("kind"),
                ),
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
                "push_truncated",
                "the file is truncated or padded: {received} bytes came, but {size} were signed",
                received=transfer.received,
                size=manifest["size"],
            )
        content = self._part.read_bytes()
        if sha256(content) != manifest["sha256"]:
            raise ModelError(
                "push_altered", "the file is not the one that was signed: its SHA-256 differs"
            )
        model = await asyncio.to_thread(Model, content, f"model {manifest['sha256'][:8]}")
        self._require_usable(manifest, model)
        await self._require_agreement(manifest, model)
        self._end_transfer()
        await asyncio.to_thread(self._catalog.files.keep, content)
        return self._activate(manifest, transfer.signer, model)

    def _require_usable(self, manifest: Manifest, model: Model) -> None:
        if (identity := self._optics.instrument.identity) is None:
            raise InputError(
                "push_without_instrument",
                "the instrument is not connected, so the model cannot be checked",
            )
        require_fit(model, identity)
        if (range_nm := self._optics.seen_range_nm) is not None:
            model.require_cover(range_nm)
        elif identity.wavelengths_nm is None and not self._optics.instrument.recorded:
            raise InputError(
                "push_without_range",
                "the instrument's range is not known yet; take a reference first",
            )
        self._catalog.check_replacement(manifest["product"], manifest["slot"], model)

    async def _require_agreement(self, manifest: Manifest, model: Model) -> None:
        """Refuse a model that would change the meaning of results, unless that was agreed to."""
        product = manifest["product"]
        old = self._catalog.slots[product][manifest["slot"]].model
        # The model that recognises products serves them all, and has no limits.
        served = [product] if product in self._config.products else list(self._config.products)
        changes = list(changes_of_terms(old, model, self._config.products[served[0]].inputs))
        for change in changes:
            if change.was_stated and not manifest["rollback"]:
                raise InputError(
                    "push_changes_terms",
                    "{text}; train it with the same, or change model and limit together in the "
                    "station's configuration",
                    text=change.text,
                )
        if manifest.get("accept_change", manifest["replace_own"]):
            return
        doubts = [change.text for change in changes]
        # A rollback is the way out of a bad push, whose answers are meant to change.
        if not manifest["rollback"]:
            scans = [s for it in served for s in self._journal.recent_scans(it, _SCANS_COMPARED)]
            doubts += await asyncio.to_thread(disagreements, old, model, scans)
        if doubts:
            raise RefusalError(
                Problem(
                    "push_in_doubt",
                    "{doubts}; switching even so needs your agreement",
                    doubts="; ".join(doubts),
                ),
                needs_confirmation="accept_change",
            )

    def _activate(self, manifest: Manifest, signer: str, model: Model) -> Answer:
        product, name, digest = manifest["product"], manifest["slot"], manifest["sha256"]
        history = self._catalog.slots[product][name].history
        if history[-1] != digest:
            history = history[:-1] if manifest["rollback"] else [*history, digest]
        verb = "rolled back" if manifest["rollback"] else "pushed"
        why = f"{verb} on {timestamp()} with key {signer}"
        self._catalog.switch(product, name, model, history, why)
        self.record_changes()
        foreign = model.foreign_instrument(self._optics.instrument.serial)
        caveat = f", but gives no pass here: {foreign}" if foreign else ""
        return f"model {model.id} is active{caveat}", {"model": model.id}

    def _end_transfer(self) -> None:
        self._transfer = None
        with suppress(OSError):
            self._part.unlink()

    @contextmanager
    def _refusals(self) -> Iterator[None]:
        try:
            yield
        except (NirmillError, OSError) as error:
            self._alarms.notice(
                "push_refused", Problem("push_refused", "a push was refused: {error}", error=error)
            )
            raise
