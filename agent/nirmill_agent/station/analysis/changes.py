"""Makes the events that tell of a product's new version, whatever brought it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from nirmill_agent.protocol.results import DEFINITION, Event
from nirmill_agent.protocol.wire import builtins_of
from nirmill_agent.results.rules import Definition
from nirmill_agent.results.wording import changes_text
from nirmill_agent.station.analysis.catalog import Catalog
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.journal.store import StorageError
from nirmill_drivers.problems import Problem


def record_changes(catalog: Catalog, journal: Journal) -> None:
    """Record each product whose version is not the one that the journal last recorded."""
    recall = journal.store.recall
    for name, history in catalog.histories.items():
        told = recall("rules", {}).get(name)
        old, new = told and msgspec.convert(told, Definition), catalog.definitions.get(name)
        if old == new:
            continue
        how, models = catalog.how(name), dict(recall("models", {}))
        # Earlier releases recorded the rules alone. An upgrade stores no event for that, since
        # install.sh can only undo an upgrade that has stored nothing.
        is_upgrade = old and new and old.models is None and old.judging == new.judging
        is_news = not (is_upgrade or catalog.is_identifier(name))
        events = list(_events(journal, name, old, new, how)) if is_news else []
        for event in events[:1]:
            event["data"] |= {} if name in catalog.faults else history.author
        for slot, model in catalog.slots(name).items() if new else ():
            if (previous := models.get(place := f"{name}/{slot}")) != model.id:
                models[place] = model.id
                message = Problem(
                    "uses_model",
                    "{place} now uses model {id}, {how}",
                    place=place,
                    id=model.id,
                    how=how,
                )
                data = {"product": name, "slot": slot, "model": model.id, "previous": previous}
                events.append(journal.draft_event("model", "model_changed", message, **data))
        with suppress(StorageError):
            rules = recall("rules", {}) | {name: builtins_of(new)}
            journal.add_events(events, rules=rules, models=models)


def _events(
    journal: Journal, name: str, old: Definition | None, new: Definition | None, how: str
) -> Iterator[Event]:
    """The rules that a product starts with are no change of its limits."""
    data: dict[str, Any] = builtins_of({"product": name, "rules": new, "previous": old})
    version = new.version if new else None
    message = (
        Problem(
            "new_version", "{product} is now version {id}, {how}", product=name, id=version, how=how
        )
        if new
        else Problem("product_removed", "{product} is removed, {how}", product=name, how=how)
    )
    yield journal.draft_event("notice", DEFINITION, message, version=version, **data)
    if old and new and (changes := changes_text(old.judging, new.judging)):
        message = Problem(
            "rules_changed",
            "the rules of {product} have changed: {changes}",
            product=name,
            changes="; ".join(changes),
        )
        yield journal.draft_event("notice", "limits", message, **data)
