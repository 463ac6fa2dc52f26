"""One lot while results are added to it, and the messages that it gives."""

import math
import secrets
from collections.abc import Iterable
from typing import Any

import msgspec

from nirmill_agent.model import worst
from nirmill_agent.protocol.lots import Closing, Lot
from nirmill_agent.protocol.results import Findings, LotProgress, Result, parts_of
from nirmill_agent.protocol.wire import parse_time, timestamp
from nirmill_agent.results.lots.probes import ProbedLot
from nirmill_agent.results.lots.stream import MOST_SCANS_LISTED, StreamLot, StreamSums
from nirmill_agent.results.rules import LotRule, Rules

PROBE_TIMEOUT_S = 600.0
_HOLD_SHARE_OF_WINDOW = 0.25
# A lot has these of its newest result, and is marked if any of its results is.
_FACTS = ("instrument", "harvest")
_MARKS = ("simulated", "check_due")


def epoch_s(time: str) -> float:
    return parse_time(time).timestamp()


class LotState(msgspec.Struct):
    """What is stored of an open lot. With its results, which the journal has, that restores it.

    Attributes
    ----------
    seqs : the probes; of a stream, only the first scan that ``sums`` does not cover
    touched : when the last probe came
    checked : as in a `Lot`, kept for models that have been replaced since
    """

    sample: str | None
    product: str
    journal: str
    rule: LotRule
    opened: str
    id: str = msgspec.field(default_factory=lambda: secrets.token_hex(6))
    revision: int = 0
    tags: dict[str, str] = {}
    facts: dict[str, Any] = {}
    checked: dict[str, str] = {}
    seqs: list[int] = []
    sums: StreamSums | None = None
    touched: str = msgspec.field(default_factory=timestamp)

    @classmethod
    def beginning_with(cls, first: Result, rule: LotRule) -> "LotState":
        return cls(first["sample"], first["product"] or "", first["journal"], rule, first["time"])

    @classmethod
    def after(cls, lot: Lot, rule: LotRule) -> "LotState":
        """Continue a closed lot, as yet without its scans."""
        stated: dict[str, Any] = dict(lot)
        facts = {key: stated[key] for key in (*_FACTS, "simulated") if key in stated}
        journal = lot.get("scans_journal", lot["journal"])
        head = lot["sample"], lot["product"], journal, rule, lot["opened"]
        return cls(*head, lot["id"], lot["revision"], dict(lot["tags"]), facts, lot["checked"])

    @property
    def timeout_s(self) -> float:
        return self.rule.timeout_s or (PROBE_TIMEOUT_S if self.rule.scans else math.inf)


class LotBuilder:
    def __init__(self, state: LotState, rules: Rules, results: Iterable[Result] = ()) -> None:
        """``results`` are those that the lot has so far, apart from any in ``state.sums``."""
        self.state = state
        #: Whether its newest scan is from an old file.
        self.is_history = False
        self._newest_s = -math.inf
        self._next_checkpoint: tuple[list[int], StreamSums] | None = None
        rule, tags, state.seqs = state.rule, dict(state.tags), []
        self.lot: ProbedLot | StreamLot
        if rule.window_s:
            hold_s = _HOLD_SHARE_OF_WINDOW * rule.window_s if rule.hold_s is None else rule.hold_s
            self.lot = StreamLot(rules, rule.window_s, hold_s)
            if state.sums:
                self.lot.resume(state.sums)
        else:
            self.lot = ProbedLot(rules, rule.scans or 1, rule.max_scans or rule.scans or 1)
        for result in results:
            self.add(result)
        state.tags |= tags

    def owns(self, result: Result) -> bool:
        """A probe that was taken for another product still belongs to its load."""
        state = self.state
        if (result["sample"], result["journal"]) != (state.sample, state.journal):
            return False
        # Old files all arrive at once, so their own times must show that an id has come back.
        pause_s = abs(epoch_s(result["time"]) - self._newest_s)
        longest_s = state.rule.timeout_s or PROBE_TIMEOUT_S
        if (self.is_history or result.get("history")) and pause_s > longest_s:
            return False
        return isinstance(self.lot, ProbedLot) or (
            result["product"] == state.product and self.lot.can_average(result)
        )

    def is_later_than(self, result: Result) -> bool:
        """Whether this is the load at the station, and ``result`` an old file from before it."""
        is_old = result.get("history", False) and not self.is_history
        return is_old and epoch_s(result["time"]) < self._newest_s

    def add(self, result: Result) -> bool:
        """Add a scan, and return whether `state` must be stored again."""
        state, seq = self.state, result["seq"]
        stated: dict[str, Any] = dict(result)
        at_s = epoch_s(result["time"])
        is_late = result.get("history") and at_s < self._newest_s
        if not is_late:
            self._newest_s = at_s
            # A probe that was judged again may well be of the load that still waits.
            self.is_history = result.get("history", False) and "corrects" not in result
        state.facts |= {key: stated[key] for key in _FACTS if key in stated}
        state.facts |= {key: True for key in _MARKS if stated.get(key)}
        is_changed = not result.get("tags", {}).items() <= state.tags.items()
        state.tags |= result.get("tags", {})
        if isinstance(self.lot, ProbedLot) or not state.seqs:
            state.seqs.append(seq)
            is_changed = True
        else:
            is_changed |= self._move_checkpoint(seq, self.lot)
        if result["product"] != state.product:
            other = [f"it was judged as {result['product']}"] if result["product"] else []
            status = worst((result["status"], "outlier"))
            result = result | {"status": status, "reasons": other + result["reasons"]}
        if isinstance(self.lot, ProbedLot):
            self.lot.add(seq, result)
        else:
            self.lot.add(seq, result, None if is_late else at_s)
        return is_changed

    def _move_checkpoint(self, seq: int, stream: StreamLot) -> bool:
        """Store sums that lag behind, so that a restart finds the moving average's scans too."""
        due = self._next_checkpoint
        if seq - (due[0] if due else self.state.seqs)[0] < MOST_SCANS_LISTED:
            return False
        self._next_checkpoint = [seq], stream.sums
        if due:
            self.state.seqs, self.state.sums = due
        return due is not None

    @property
    def standing(self) -> tuple[object, object] | None:
        """What a running stream is sent again for, if it changes."""
        if isinstance(self.lot, ProbedLot):
            return None
        return self.lot.average.get("decision"), self.lot.average.get("grade")

    @property
    def is_finished(self) -> bool:
        return isinstance(self.lot, ProbedLot) and self.lot.advice() is None

    def progress(self, closed: Findings | None = None) -> LotProgress:
        """Say how the lot stands; ``closed`` is its message, if it has just closed."""
        state, lot = self.state, self.lot
        progress = LotProgress(
            id=state.id,
            sample=state.sample,
            scans=len(lot.usable),
            needed=state.rule.scans,
            closed=closed is not None,
            advice="the lot is closed" if closed else "flowing",
        )
        if closed is not None:
            progress["average"] = msgspec.convert(closed, Findings)
        elif isinstance(lot, StreamLot):
            progress["average"] = lot.average
        else:
            progress["advice"] = lot.advice() or "close the lot"
        return progress

    def revise(self, closed_by: Closing | None, checked: dict[str, str], **more: Any) -> Any:
        """Return the next revision, for the journal to number."""
        state, lot = self.state, self.lot
        summary = (
            lot.running_summary() if isinstance(lot, StreamLot) and not closed_by else lot.summary()
        )
        state.revision += 1
        models = {part["model"] for _, part in parts_of(summary)}
        checked = state.checked | checked
        return {
            "time": timestamp(),
            "id": state.id,
            "revision": state.revision,
            "opened": state.opened,
            "closed_by": closed_by,
            "sample": state.sample,
            "product": state.product,
            "tags": dict(state.tags),
            "checked": {model: date for model, date in checked.items() if model in models},
            "scans_journal": state.journal,
            "simulated": False,
            **state.facts,
            **({"history": True} if self.is_history else {}),
            **summary,
            **more,
        }
