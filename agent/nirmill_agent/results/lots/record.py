"""What is recorded about one lot, and the state that follows from that alone. No I/O."""

import secrets
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Self, cast

import msgspec
from msgspec.structs import replace

from nirmill_agent.codes import MAX_TAGS, fold, tag_of
from nirmill_agent.model import worst
from nirmill_agent.protocol.results import (
    Closing,
    Findings,
    Instrument,
    Lot,
    LotProgress,
    LotSummary,
    Result,
    Settlement,
    parts_of,
    predicted_values,
    reasons_of,
    stated,
)
from nirmill_agent.protocol.wire import builtins_of, parse_time, timestamp
from nirmill_agent.results.lots import settling
from nirmill_agent.results.lots.probes import ProbedLot
from nirmill_agent.results.lots.stream import StreamLot, StreamSums
from nirmill_agent.results.rules import Definition, LotRule, Rules
from nirmill_agent.results.wording import NO_ID
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

NEEDS_ID = Problem("probe_without_id", "enter the sample id, then probe again")
_USUAL_TIMEOUT_S = 600.0
_HOLD_SHARE_OF_WINDOW = 0.25
_ONE_SCAN = LotRule(scans=1)
# A `Lot` has these fields even where a `LotRecord` leaves them out as defaults.
_STATED_DEFAULTS: dict[str, Any] = {
    "closed_by": None,
    "product": "",
    "checked": {},
    "simulated": False,
}


def epoch_s(time: str) -> float:
    return parse_time(time).timestamp()


def without_lot(rules: Rules, advice: Problem = NEEDS_ID) -> LotProgress:
    """Mark a probe that no lot has taken, so that it does not count as a load by itself."""
    return LotProgress(
        id=None,
        sample=None,
        scans=0,
        needed=rules.lot.scans if rules.lot else None,
        closed=False,
        advice=str(advice),
        problem=advice.stated,
    )


def overlaid(tags: Mapping[str, str], newer: Mapping[str, str]) -> dict[str, str]:
    """Join tags. A newer one also replaces one whose name differs only in its case of letters."""
    replaced = {name.lower() for name in newer}
    kept = (name for name in tags if name in newer or name.lower() not in replaced)
    return {**{name: tags[name] for name in kept}, **newer}


class LotRecord(msgspec.Struct, kw_only=True, omit_defaults=True, eq=False, dict=True):
    """Its fields are those of a `Lot`, so a closed lot is stored as its message alone.

    Attributes
    ----------
    opened, last_scan : until the first scan, when the id was entered
    product, product_version, rules : those of its first scan whose product is known
    scans : of a stream that runs, only the newest scan that ``sums`` cover
    summary : the findings of its last revision as a closed lot
    is_changed : whether its scans have changed since that revision, or since its id was entered
    """

    id: str = msgspec.field(default_factory=lambda: secrets.token_hex(6))
    revision: int = 0
    sample: str | None
    tags: dict[str, str]
    opened: str = msgspec.field(default_factory=timestamp)
    last_scan: str = msgspec.field(default_factory=timestamp)
    product: str = ""
    product_version: str | None = None
    rules: Definition | None = None
    scans_journal: str = ""
    scans: list[int] = []
    sums: StreamSums | None = None
    closed_by: Closing | None = None
    checked: dict[str, str] = {}
    instrument: Instrument | None = None
    harvest: str | None = None
    simulated: bool = False
    check_due: bool = False
    history: bool = False
    retests: int = 0
    former_ids: list[str] = []
    former_tags: dict[str, list[str]] = {}
    moved_out: list[int] = []
    merged: list[str] = []
    merged_into: str | None = None
    settled: Settlement | None = None
    binned: str | None = None
    summary: LotSummary | None = None
    is_changed: bool = False

    @classmethod
    def of(cls, lot: Lot) -> Self:
        unstated = {
            "scans_journal": lot["journal"],
            "last_scan": lot["time" if lot["stream"] else "opened"],
        }
        return msgspec.convert({**unstated, **lot, "summary": lot}, cls)

    def __str__(self) -> str:
        return self.problem

    @property
    def problem(self) -> Problem:
        """How a reply or a refusal names it."""
        ticket = tag_of(self.tags, "ticket")
        details = [
            *([Problem("with_ticket", "ticket {id}", id=ticket)] if ticket else []),
            f"{parse_time(self.opened).astimezone():%Y-%m-%d %H:%M}",
            Problem("with_key", "key {id}", id=self.id),
        ]
        return Problem(
            "the_lot",
            "lot {id} ({details})",
            id=self.sample or NO_ID,
            details=Problem.joined(", ", details),
        )

    @property
    def routing(self) -> object:
        """A closed lot's decision and bin, which the PLC acts on."""
        return self.summary and (self.summary.get("decision"), self.summary.get("bin"))

    @property
    def rule(self) -> LotRule:
        return (self.rules and self.rules.lot) or _ONE_SCAN

    @property
    def timeout_s(self) -> float:
        return self.rule.timeout_s or _USUAL_TIMEOUT_S

    @property
    def most_probes(self) -> int:
        return self.rule.max_scans or self.rule.scans or 1

    @property
    def is_stream(self) -> bool:
        return bool(self.rule.window_s)

    @property
    def is_finished(self) -> bool:
        return isinstance(self.tally, ProbedLot) and self.tally.advice() is None

    @property
    def first_seq(self) -> int:
        totals = self.sums.totals if self.sums else self.summary and self.summary["stream"]
        return totals["first_seq"] if totals else self.scans[0]

    @property
    def was_complete(self) -> bool:
        return bool(self.summary and self.summary["complete"])

    @property
    def standing(self) -> object:
        """A stream's present decision and grade. It is published whenever they change."""
        average = self.tally.average if isinstance(self.tally, StreamLot) else None
        return average and (average.get("decision"), average.get("grade"))

    @cached_property
    def tally(self) -> ProbedLot | StreamLot:
        """Empty until `restore` or `add` fills it."""
        rules, rule = self.rules or Definition(), self.rule
        if not rule.window_s:
            needed, most = rule.scans or 1, self.most_probes
            return ProbedLot(rules, needed, most, lambda: self.tags, rules.version)
        hold_s = _HOLD_SHARE_OF_WINDOW * rule.window_s if rule.hold_s is None else rule.hold_s
        return StreamLot(rules, rule.window_s, hold_s, lambda: self.tags)

    def is_named(self, sample: str | None) -> bool:
        return fold(sample or "") == fold(self.sample or "")

    def is_of(self, product: str | None) -> bool:
        """Whether it can be of this product, where either may be unknown."""
        return not (product and self.product) or product == self.product

    def has_ticket(self, tags: Mapping[str, str]) -> bool | None:
        """Whether these tags have its ticket; None unless both have one."""
        own, given = (fold(tag_of(each, "ticket")) for each in (self.tags, tags))
        return own == given if own and given else None

    def contradicts(self, tags: Mapping[str, str]) -> bool:
        return any(self.tags.get(name, value) != value for name, value in tags.items())

    def pause_s(self, time: str) -> float:
        return abs(epoch_s(time) - epoch_s(self.last_scan))

    def has_scan(self, seq: int, joined_key: str) -> bool:
        """A stream lists only its last scans. For the others, ``joined_key`` tells."""
        is_listed = seq in self.scans and bool(self.closed_by or not self.is_stream)
        return is_listed or (self.is_stream and joined_key == self.id)

    def tag(self, tags: Mapping[str, str], is_repeat: bool = False) -> bool:
        """Return whether anything changed. A repeat brings back no value that was replaced."""
        before, former = self.tags, self.former_tags
        given = self.rules.plain_tags(tags) if self.rules else tags
        given = self._unreplaced(given) if is_repeat else given
        after = {name: value for name, value in overlaid(before, given).items() if value}
        if len(after) > max(MAX_TAGS, len(before)):
            raise InputError(
                "too_many_lot_tags",
                "a lot can have {max_tags} tags, not {n_after}",
                max_tags=MAX_TAGS,
                n_after=len(after),
            )
        for name, value in before.items() - after.items():
            former[name] = list(dict.fromkeys([*former.get(name, ()), value]))
        self.tags = after
        return after != before

    def adopt_tags(self, result: Result) -> None:
        """Add a scan's tags, but put back nothing that a person has changed or removed."""
        self.tags = overlaid(self._unreplaced(result.get("tags", {})), self.tags)

    def _unreplaced(self, tags: Mapping[str, str]) -> dict[str, str]:
        return {name: it for name, it in tags.items() if it not in self.former_tags.get(name, ())}

    def rename(self, sample: str) -> None:
        self.former_ids += filter(None, [self.sample])
        self.sample = sample

    def for_retest(self) -> "LotRecord":
        """The same visit, as yet without scans. Its next revision replaces this one."""
        kept = ("id", "revision", "sample", "tags", "former_ids", "former_tags", "merged")
        return LotRecord(**{name: getattr(self, name) for name in kept}, retests=self.retests + 1)

    def can_be_judged_by(self, rule: LotRule) -> bool:
        """A retest never becomes a stream, which would claim the earlier probes under its key."""
        return bool(self.scans) or not (self.retests and rule.window_s)

    def can_take(self, result: Result, rules: Definition) -> bool:
        """Whether the lot goes on with this result, which ``rules`` judged.

        A lot of probes takes one of another product, and flags it. A stream ends at any change.
        """
        if not self.scans or result["product"] is None:
            return self.can_be_judged_by(rules.lot or _ONE_SCAN)
        if isinstance(self.tally, ProbedLot):
            return bool(self.product or (rules.lot and rules.lot.scans))
        is_alike = (result["product"], rules) == (self.product, self.rules)
        return is_alike and self.tally.can_average(result)

    def restore(self, results: Iterable[Result]) -> None:
        """Add up its results again. Those of a stream need only cover the moving average."""
        self.__dict__.pop("tally", None)
        unsaved = []
        for result in results:
            if result["seq"] <= self.scans[-1]:
                self._count(result, is_late="corrects" in result)
            else:
                unsaved.append(result)
        if isinstance(self.tally, StreamLot) and self.sums:
            flagged = set(self.summary["flagged"] if self.summary else ())
            listed = self.scans if self.closed_by else []
            self.tally.resume(self.sums, ((seq, seq not in flagged) for seq in listed))
        for result in unsaved:
            self.add(result)

    def add(self, result: Result, is_corrected: bool = False) -> None:
        """An old or corrected scan that comes out of order does not count as the newest."""
        seq, time, is_old = result["seq"], result["time"], result.get("history", False)
        is_late = bool(self.scans) and (is_corrected or is_old) and time < self.last_scan
        if not is_late:
            self.last_scan, self.history = time, is_old and not is_corrected
            self.instrument, self.harvest = result["instrument"], result.get("harvest")
        if not self.scans or (is_late and time < self.opened):
            self.opened = time
        if result["product"] == self.product:
            self.product_version = self.product_version or result.get("product_version")
        self.simulated |= result["simulated"]
        self.check_due |= result.get("check_due", False)
        self.scans_journal, self.is_changed = result["journal"], True
        self.scans = [max([*self.scans, seq])] if self.is_stream else sorted([*self.scans, seq])
        self._count(result, is_late)
        if isinstance(self.tally, StreamLot):
            self.sums = self.tally.sums

    def remove(self, result: Result) -> None:
        self.is_changed = True
        if isinstance(self.tally, ProbedLot):
            del self.tally.probes[result["seq"]]
            self.scans.remove(result["seq"])
            times = (probe.get("time") for probe in self.tally.probes.values())
            self.opened = min(map(str, times), default=self.opened)
        else:
            self.tally.remove(result["seq"], self._under_own_rules(result))
            self.sums = self.tally.sums
            self.scans = self.scans if self.tally.count else []

    def stamp(self, result: Result) -> None:
        """Write into a result how its lot stands. Only the lot is graded."""
        result["lot"] = self.progress()
        for name in ("grade", "bin", "possible_grades"):
            cast(dict[str, Any], result).pop(name, None)

    def progress(self) -> LotProgress:
        head = {
            "id": self.id,
            "sample": self.sample,
            "product": self.product,
            "needed": self.rule.scans,
        }
        state: dict[str, object]
        if self.closed_by and self.summary:
            usable = len(self.summary["scans"]) - len(self.summary["flagged"])
            state = {"scans": usable, "average": self.summary}
            advice = Problem("lot_closed", "the lot is closed")
        elif isinstance(self.tally, StreamLot):
            state = {"scans": self.tally.usable, "average": stated(self.tally.average)}
            advice = Problem("flowing", "flowing")
        else:
            state = {"scans": len(self.tally.usable)}
            advice = self.tally.advice() or Problem("close_it", "close it")
        state |= {"closed": bool(self.closed_by), "advice": str(advice), "problem": advice.stated}
        return msgspec.convert(head | state, LotProgress)

    def revise(self, checked: Mapping[str, str]) -> dict[str, Any]:
        """Return its next revision, for the journal to number."""
        if isinstance(self.tally, StreamLot) and not self.closed_by:
            summary = stated(self.tally.running_summary())
        else:
            summary = self._closed_summary()
            if self.summary and summary.get("bin") and not self.summary.get("bin"):
                self.binned = timestamp()
            self.summary, self.scans, self.is_changed = summary, list(summary["scans"]), False
            self.settled = summary.get("settled")
        dates = {**checked, **self.checked}
        models = {part["model"] for _, part in parts_of(summary)}
        self.checked = {model: date for model, date in dates.items() if model in models}
        self.revision += 1
        sums = self.sums if self.closed_by else None
        fields = builtins_of(replace(self, summary=None, is_changed=False, sums=sums))
        return {"time": timestamp(), **_STATED_DEFAULTS, **fields, **summary}

    def _closed_summary(self) -> LotSummary:
        """Its scans may be pruned, so they are added up again only if they have changed."""
        rules = self.rules or Rules()
        if self.summary and not self.is_changed:
            own = settling.measured(self.summary, rules, self.tags)
        else:
            own = stated(self.tally.summary())
        return settling.settled(own, rules, self.tags, self.settled) if self.settled else own

    def _count(self, result: Result, is_late: bool) -> None:
        findings = self._under_own_rules(result)
        if isinstance(self.tally, ProbedLot):
            self.tally.add(result["seq"], findings)
        else:
            self.tally.add(result["seq"], findings, None if is_late else epoch_s(result["time"]))

    def _under_own_rules(self, result: Result) -> Findings:
        """Derive a scan's values by the lot's rules, which may be older. Flag it if that fails."""
        reasons: list[str] = [*reasons_of(result)]
        if (product := result["product"] or "") != self.product:
            other = Problem("judged_as_other", "it was judged as {product}", product=product)
            reasons = [other, *reasons] if product else reasons
        elif result["status"] == "ok" and self.rules:
            values = predicted_values(result)
            try:
                return self.rules.derive(result | {"values": values, "reasons": reasons})
            except InputError as error:
                reasons.insert(
                    0,
                    Problem(
                        "values_misfit_rules",
                        "its values do not fit the lot's rules: {error}",
                        error=error,
                    ),
                )
        return result | {"status": worst((result["status"], "outlier")), "reasons": reasons}
