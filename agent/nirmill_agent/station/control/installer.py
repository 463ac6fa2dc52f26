"""Receives a push: verifies, then fetches, then tests, and only then switches."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from nirmill_agent.model import Model, ModelError
from nirmill_agent.model.archive import sha256
from nirmill_agent.protocol.commands import ChunkCommand, FetchCommand, Manifest, Piece, PushCommand
from nirmill_agent.protocol.verification import find_signer
from nirmill_agent.protocol.wire import decode
from nirmill_agent.station import heap
from nirmill_agent.station.analysis.changes import record_changes
from nirmill_agent.station.analysis.fitness import require_fit
from nirmill_agent.station.analysis.versions import History, version_of
from nirmill_agent.station.control import agreement, proposal
from nirmill_agent.station.control.gate import Answer, RefusalError
from nirmill_agent.station.journal.copying import ASIDE_PATTERN
from nirmill_agent.station.journal.store import StorageError
from nirmill_agent.station.parts import Parts
from nirmill_drivers.errors import InputError, NirmillError
from nirmill_drivers.problems import Problem

_ABANDONED_S = 120.0


@dataclass
class _Transfer:
    """``awaited`` has the size of each file that is yet to come, by its SHA-256."""

    manifest: Manifest
    history: History
    awaited: dict[str, int]
    files: dict[str, bytes] = field(default_factory=dict)
    received: int = 0
    heard_at: float = field(default_factory=time.monotonic)


class Installer:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._config, self._catalog = parts, parts.config, parts.catalog
        self._journal, self._alarms = parts.journal, parts.alarms
        self._part = parts.config.data_dir / "incoming.part"
        self._transfer: _Transfer | None = None
        self._turn = asyncio.Lock()
        self._end_transfer()
        for folder in (parts.config.data_dir, parts.catalog.files.folder):
            for leftover in folder.glob(".*.part"):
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
        content, signature, catalog = command["manifest"], command["signature"], self._catalog
        async with self._turn, self._refusals():
            keys = self._config.rollout.keys
            signer = await asyncio.to_thread(find_signer, content, signature, keys)
            manifest = decode(content, Manifest)
            self._admit(manifest)
            name, history = manifest["product"], proposal.history_after(catalog, manifest, signer)
            is_same = version_of(history.present) == version_of(catalog.definitions.get(name))
            if is_same and name not in catalog.faults:
                return self._report(manifest, "was already active")
            agreement.require_consent(catalog, manifest, history.present)
            self._end_transfer()
            files = proposal.files_of(manifest)
            awaited = {it: size for it, size in files.items() if it not in catalog.loaded}
            return await self._proceed(_Transfer(manifest, history, awaited))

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
                return _asking_for_more(transfer)
            try:
                async with self._refusals():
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
        digest = next((key for key, it in self._catalog.loaded.items() if it.id == wanted), None)
        if digest is None:
            raise InputError(
                "model_not_running", "the station runs no model {wanted}", wanted=wanted
            )
        with (self._catalog.files.folder / f"{digest}.onnx").open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(min(command["offset"], size))
            return "a piece of the file", {**Piece(data=file.read(command["length"]), size=size)}

    def record_changes(self) -> None:
        self._alarms.set("model", next(iter(self._catalog.faults.values()), None))
        record_changes(self._catalog, self._journal)

    def drop_abandoned(self) -> None:
        transfer = self._transfer
        is_idle = transfer and time.monotonic() - transfer.heard_at > _ABANDONED_S
        if is_idle and not self._turn.locked():
            self._end_transfer()
            self._alarms.notice(
                "push_refused",
                Problem("push_broke_off", "a push broke off; the products are unchanged"),
            )

    def _admit(self, manifest: Manifest) -> None:
        """Check a manifest whose signature holds, and use up its counter."""
        config = self._config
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

    async def _receive(self, transfer: _Transfer, command: ChunkCommand) -> Answer:
        digest, size = next(iter(transfer.awaited.items()))
        transfer.received += len(command["data"])
        if transfer.received <= size:
            with self._part.open("ab") as part:
                part.write(command["data"])
            if not command["last"]:
                return _asking_for_more(transfer)
        if transfer.received != size:
            raise InputError(
                "push_truncated",
                "the file is truncated or padded: {received} bytes came, but {size} were signed",
                received=transfer.received,
                size=size,
            )
        transfer.files[digest], transfer.received = self._part.read_bytes(), 0
        if sha256(transfer.files[digest]) != digest:
            raise ModelError(
                "push_altered", "the file is not the one that was signed: its SHA-256 differs"
            )
        del transfer.awaited[digest]
        self._end_transfer()
        return await self._proceed(transfer)

    async def _proceed(self, transfer: _Transfer) -> Answer:
        """Ask for the next file or, once all are here, test the new version and switch to it."""
        if transfer.awaited:
            self._transfer = transfer
            return _asking_for_more(transfer)
        manifest, definition, catalog = transfer.manifest, transfer.history.present, self._catalog
        name, models = manifest["product"], await asyncio.to_thread(self._load, transfer)
        for digest, model in models.items():
            if digest not in catalog.loaded:
                self._require_usable(model)
        catalog.check(name, definition, models)
        if definition:
            await agreement.require_agreement(self._parts, manifest, definition, models)
        for content in transfer.files.values():
            await asyncio.to_thread(catalog.files.keep, content)
        self._parts.pit.prepare_for(name, is_removed=definition is None)
        catalog.switch(name, transfer.history, models)
        self.record_changes()
        # By then the files' bytes and the old models are no longer referred to.
        asyncio.get_running_loop().call_soon(heap.trim)
        return self._report(manifest, "is active")

    def _load(self, transfer: _Transfer) -> dict[str, Model]:
        definition, files = transfer.history.present, transfer.files
        return {
            it: Model(files[it], f"model {it[:8]}") if it in files else self._catalog.load(it)
            for it in (definition.digests.values() if definition else ())
        }

    def _require_usable(self, model: Model) -> None:
        optics = self._parts.optics
        if (identity := optics.instrument.identity) is None:
            raise InputError(
                "push_without_instrument",
                "the instrument is not connected, so the model cannot be checked",
            )
        require_fit(model, identity)
        if (range_nm := optics.seen_range_nm) is not None:
            model.require_cover(range_nm)
        elif identity.wavelengths_nm is None and not optics.instrument.recorded:
            raise InputError(
                "push_without_range",
                "the instrument's range is not known yet; take a reference first",
            )

    def _report(self, manifest: Manifest, state: str) -> Answer:
        name, serial = manifest["product"], self._parts.optics.instrument.serial
        if (definition := self._catalog.definitions.get(name)) is None:
            return f"{name} is removed", {"version": None}
        slots = self._catalog.slots(name)
        model = slots.get(manifest.get("slot", "")) or next(iter(slots.values()), None)
        what = (
            f"model {model.id}" if model and "slot" in manifest else f"version {definition.version}"
        )
        foreign = next(filter(None, (it.foreign_instrument(serial) for it in slots.values())), None)
        caveat = f", but gives no pass here: {foreign}" if foreign else ""
        caveat = caveat if slots else ", and collects scans until it has a model"
        return f"{what} {state}{caveat}", {
            "model": model and model.id,
            "version": definition.version,
        }

    def _end_transfer(self) -> None:
        self._transfer = None
        with suppress(OSError):
            self._part.unlink()

    @asynccontextmanager
    async def _refusals(self) -> AsyncIterator[None]:
        """Record each refusal as an event."""
        try:
            yield
        except (NirmillError, OSError) as error:
            self._alarms.notice(
                "push_refused", Problem("push_refused", "a push was refused: {error}", error=error)
            )
            raise


def _asking_for_more(transfer: _Transfer) -> Answer:
    return "send the file", {"received": transfer.received, "sha256": next(iter(transfer.awaited))}
