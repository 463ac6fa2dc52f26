"""A lot that flows past the window, such as flour on a belt or in a pipe."""

from collections import deque
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

from nirmill_agent.protocol.lots import LotSummary, StreamTotals
from nirmill_agent.protocol.results import Decision, Findings, ScanStatus
from nirmill_agent.results.lots.pool import Contribution, Pool, scales_of
from nirmill_agent.results.rules import Rules

_BEST_FIRST: tuple[Decision, ...] = ("measured", "pass", "inconclusive", "fail", "outlier")
#: Keeps a day's lot within the message size of any broker.
MOST_SCANS_LISTED = 2000


class _Scan(NamedTuple):
    seq: int
    at_s: float
    status: ScanStatus
    contribution: Contribution | None


class _Standing(NamedTuple):
    """Ranks, where 0 is best."""

    decision: int
    grade: int


@dataclass
class _Tally:
    """A pool that also counts the outliers beside it."""

    pool: Pool = field(default_factory=Pool)
    outliers: int = 0

    def add(self, scan: _Scan, weight: int = 1) -> None:
        if scan.contribution is not None:
            self.pool.add(scan.contribution, weight)
        self.outliers += weight * (scan.status == "outlier")

    def mean(self, like: Findings, with_extremes: bool) -> Findings:
        findings = self.pool.mean(like, with_extremes)
        if self.outliers > self.pool.count:
            findings["status"] = "outlier"
            findings["reasons"] = ["most scans are outliers; check the product and the window"]
        elif not self.pool.count:
            findings["reasons"] = ["there is no usable scan; check that the product is flowing"]
        return findings


class StreamSums(NamedTuple):
    """All that a lot's summary needs of its earlier scans, so that a restart need not read them."""

    tally: _Tally
    totals: StreamTotals
    like: Findings | None


class StreamLot:
    """A moving average of the last ``window_s``, in which flagged scans and gaps are skipped.

    Its decision and grade worsen at once, but improve only once they have been better for
    ``hold_s``. So they do not flicker at a limit, and never pass what the average does not.
    """

    def __init__(self, rules: Rules, window_s: float, hold_s: float) -> None:
        self._rules, self._window_s, self._hold_s = rules, window_s, hold_s
        self._window: deque[_Scan] = deque()
        self._listed: deque[tuple[int, bool]] = deque(maxlen=MOST_SCANS_LISTED)
        self._recent, self._whole = _Tally(), _Tally()
        self._like: Findings | None = None
        self._improved: tuple[float, Findings] | None = None
        self._last_at_s: float | None = None
        self._is_out_of_limits = False
        self.totals = StreamTotals(first_seq=1, scans=0, skipped=0, duration_s=0, out_of_limits_s=0)
        self.average = Findings(status="invalid", reasons=[], values={}, authenticity={})

    @property
    def sums(self) -> StreamSums:
        return deepcopy(StreamSums(self._whole, self.totals, self._like))

    def resume(self, sums: StreamSums) -> None:
        self._whole, self.totals, self._like = deepcopy(sums)

    def can_average(self, findings: Findings) -> bool:
        """False once a new model or rule has changed the names, units or bases of the values."""
        if findings["status"] != "ok" or self._like is None or not self._whole.pool.count:
            return True
        return scales_of(findings) == scales_of(self._like)

    def add(self, seq: int, findings: Findings, at_s: float | None) -> None:
        """Without ``at_s``, the scan is an earlier one, and stays out of the moving average."""
        if not self.totals["scans"] + self.totals["skipped"]:
            self.totals["first_seq"] = seq
        if at_s is not None:
            self._advance(at_s)
        is_usable = findings["status"] == "ok" and self.can_average(findings)
        if is_usable or self._like is None:
            self._like = findings
        contribution = Contribution.of(findings) if is_usable else None
        scan = _Scan(seq, self.totals["duration_s"], findings["status"], contribution)
        if at_s is not None:
            self._window.append(scan)
            self._recent.add(scan)
        self._listed.append((seq, is_usable))
        self._whole.add(scan)
        self.totals["scans" if is_usable else "skipped"] += 1
        average = self._rules.decide(self._recent.mean(self._like, with_extremes=False))
        self._is_out_of_limits = self._rules.breaks_a_limit(average)
        self.average = self._held(average)

    @property
    def usable(self) -> list[int]:
        """The scans in the moving average."""
        return [scan.seq for scan in self._window if scan.contribution is not None]

    def running_summary(self) -> LotSummary:
        listed = [(scan.seq, scan.contribution is not None) for scan in self._window]
        return self._summary(self.average, listed[-MOST_SCANS_LISTED:])

    def summary(self) -> LotSummary:
        """The whole lot: the mean and range of all its usable scans."""
        findings = self._whole.mean(self._like or self.average, with_extremes=True)
        if out_s := self.totals["out_of_limits_s"]:
            share = out_s / self.totals["duration_s"]
            findings["reasons"].append(f"out of limits for {out_s:.0f} s, {share:.0%} of the time")
        if outliers := self._whole.outliers:
            findings["reasons"].append(f"outliers that are left out of the mean: {outliers}")
        return self._summary(self._rules.decide(findings), list(self._listed))

    def _summary(self, findings: Findings, listed: list[tuple[int, bool]]) -> LotSummary:
        return {
            **findings,
            "scans": [seq for seq, _ in listed],
            "flagged": [seq for seq, is_usable in listed if not is_usable],
            "complete": True,
            "layered": False,
            "stream": self.totals.copy(),
        }

    def _advance(self, at_s: float) -> None:
        """Move the stream's own clock, which a step of the computer's cannot turn back."""
        step_s = 0.0 if self._last_at_s is None else max(at_s - self._last_at_s, 0.0)
        self._last_at_s = at_s
        # Nothing is known of a pause that is longer than the window.
        step_s = min(step_s, self._window_s)
        self.totals["duration_s"] += step_s
        self.totals["out_of_limits_s"] += step_s * self._is_out_of_limits
        while (
            self._window
            and self.totals["duration_s"] - self._window[0].at_s >= self._window_s - 1e-6
        ):
            self._recent.add(self._window.popleft(), -1)

    def _held(self, average: Findings) -> Findings:
        shown, now_s = self.average, self.totals["duration_s"]
        if "invalid" in (average["status"], shown["status"]) or not self._is_better(average, shown):
            self._improved = None
            return average
        since_s, worst = self._improved or (now_s, average)
        worst = worst if self._is_better(average, worst) else average
        if now_s - since_s >= self._hold_s:
            self._improved = None
            return self._restated(average, worst)
        self._improved = since_s, worst
        return self._restated(average, shown)

    def _restated(self, average: Findings, held: Findings) -> Findings:
        """Return the present values under an earlier, worse standing."""
        if held is average:
            return average
        waiting = [f"the decision is held until it has been better for {self._hold_s:g} s"]
        restated = self._rules.decide(average | {"status": held["status"], "reasons": waiting})
        restated["decision"] = held["decision"]
        if "grade" in held:
            restated |= {"grade": held["grade"], "bin": held["bin"]}
            restated["possible_grades"] = held["possible_grades"]
        return restated

    def _is_better(self, one: Findings, other: Findings) -> bool:
        first, second = self._standing(one), self._standing(other)
        return first != second and first.decision <= second.decision and first.grade <= second.grade

    def _standing(self, findings: Findings) -> _Standing:
        names = [*(grade.name for grade in self._rules.grades), None]
        return _Standing(
            _BEST_FIRST.index(findings["decision"]), names.index(findings.get("grade"))
        )
