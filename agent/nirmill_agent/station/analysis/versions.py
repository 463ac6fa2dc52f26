"""The versions of each product that pushes have laid over the station's own, and their file."""

from itertools import groupby
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from nirmill_agent.files import replacing
from nirmill_agent.model.card import Source
from nirmill_agent.protocol.wire import encode
from nirmill_agent.results.rules import Definition
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

_CONFIGURED: str = Problem("configured", "configured in the station's file")


class History(Struct, frozen=True):
    """The versions of one product.

    Attributes
    ----------
    own : the version in the station's file
    pushed : those laid over it, oldest first
    how : the last change, in words
    author : its ``by`` and ``why``, if it was a push that gave them
    """

    own: Definition | None
    pushed: list[Definition] = []
    how: str = _CONFIGURED
    author: dict[str, str] = {}

    @property
    def present(self) -> Definition | None:
        return self.pushed[-1] if self.pushed else self.own

    def after(self, pushed: list[Definition], how: str, **author: str) -> Self:
        """Return this with other pushes. Repeats are dropped, so that each rollback has effect."""
        steps = [next(alike) for _, alike in groupby([self.own, *pushed], version_of)]
        return type(self)(self.own, list(filter(None, steps[1:])), how, author)

    def previous_model(self, slot: str) -> str | None:
        digests = [it.digests.get(slot) for it in (self.own, *self.pushed) if it]
        return next((it for it in reversed(digests) if it != digests[-1]), None)

    def without_model(self, slot: str) -> list[Definition]:
        """The versions as they would be, had this slot's last model never been pushed."""
        previous, steps = str(self.previous_model(slot)), list(self.pushed)
        for index in reversed(range(len(steps))):
            if steps[index].digests.get(slot) == previous:
                break
            steps[index] = steps[index].with_model(slot, previous)
        return steps

    def under(self, own: Definition | None) -> Self:
        """What was edited in the station's file takes over. The rest of each push stays."""
        if own == self.own:
            return self
        if not (own and self.own and self.pushed):
            return type(self)(own)
        steps = [_edited(step, self.own, own) for step in self.pushed]
        edited = type(self)(own).after(steps, f"{self.how}; then edited in the station's file")
        how = f"{_CONFIGURED}, which has changed since the last push"
        return edited if edited.pushed else type(self)(own, how=how)


class _Slot(Struct):
    """As releases up to 0.2.0 kept it: the configured model's SHA-256, then each pushed one's."""

    history: list[str]
    why: str
    source: Source


class PushState(Struct):
    """Kept apart from the journal, so that damage there cannot reopen old pushes to replay.

    ``sources`` spares loading a configured model that a pushed one has replaced.
    """

    counter: int = 0
    products: dict[str, History] = {}
    sources: dict[str, Source] = {}
    slots: dict[str, _Slot] = {}

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            state = msgspec.json.decode(path.read_bytes(), type=cls)
        except (FileNotFoundError, NotADirectoryError):
            return cls()
        except (msgspec.DecodeError, UnicodeError):
            raise InputError(
                "pushes_damaged",
                "{path}: damaged; delete it to use the station's own products, then push again",
                path=path,
            ) from None
        state.sources |= {slot.history[0]: slot.source for slot in state.slots.values()}
        return state

    def write(self, path: Path) -> None:
        with replacing(path) as scratch:
            scratch.write_bytes(encode(self))

    def history_of(self, product: str, own: Definition | None) -> History:
        """Return the stored history under ``own``, converting one that was kept by slot."""
        if product in self.products or own is None:
            return self.products.get(product, History(None)).under(own)
        slots = {
            it: self.slots[key] for it in own.digests if (key := f"{product}/{it}") in self.slots
        }
        first = Definition.of(
            own, own.digests | {name: it.history[0] for name, it in slots.items()}
        )
        steps, how = [first], _CONFIGURED
        for name, slot in slots.items():
            how = slot.why
            for digest in slot.history[1:]:
                steps.append(steps[-1].with_model(name, digest))
        return History(first).after(steps, how).under(own)


def version_of(definition: Definition | None) -> str | None:
    return definition.version if definition else None


def _edited(step: Definition, before: Definition, after: Definition) -> Definition:
    """Apply to a pushed version the edits that turned ``before`` into ``after``."""
    was, now = before.table, after.table
    edited = {key for key in was | now if was.get(key) != now.get(key)}
    rules = {key: rule for key, rule in step.table.items() if key not in edited}
    rules |= {key: rule for key, rule in now.items() if key in edited}
    models = step.digests
    if before.digests != after.digests:
        same = dict(before.digests.items() & after.digests.items())
        models = after.digests | {name: it for name, it in models.items() if name in same}
    return msgspec.convert(rules | {"models": models}, Definition)
