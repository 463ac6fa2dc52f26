"""Makes an event when a product's limits, derived values, grades or lot rule have changed."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from nirmill_agent.protocol.wire import encode
from nirmill_agent.results.rules import Rules
from nirmill_agent.results.wording import bounds_text
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.journal.store import StorageError


def record_rule_changes(products: Mapping[str, Rules], journal: Journal) -> None:
    """Compare with the last run. The rules that a product starts with are no change."""
    for name, product in products.items():
        rules, known = msgspec.json.decode(encode(product)), journal.store.recall("rules", {})
        with suppress(StorageError):
            if name not in known:
                journal.store.save(rules=known | {name: rules})
            elif changes := _changes(known[name], rules):
                message = f"the rules of {name} have changed: {'; '.join(changes)}"
                event = journal.draft_event(
                    "notice", "limits", message, product=name, rules=rules, previous=known[name]
                )
                journal.add_events([event], rules=known | {name: rules})


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    was, now = old["limits"], new["limits"]
    limits = [
        f"{target} from {bounds_text(was.get(target, {})) or 'no limit'} "
        f"to {bounds_text(now.get(target, {})) or 'no limit'}"
        for target in was | now
        if was.get(target) != now.get(target)
    ]
    return limits + [key for key in new if key != "limits" and old.get(key) != new[key]]
