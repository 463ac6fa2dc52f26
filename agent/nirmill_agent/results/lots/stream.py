"""A lot that flows past the window, such as flour on a belt or in a pipe."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nirmill_agent.protocol.results import Decision, Findings, LotSummary, ScanStatus, StreamTotals
from nirmill_agent.results.lots.pool import Contribution, Pool, scales_of
from nirmill_agent.results.rules import Rules
from nirmill_drivers.problems import Problem

_BEST_FIRST: tuple[Decision, ...] = (
    "measured",
    "pass",
    "collected",
    "inconclusive",
    "fail",
    "outlier",
)
#: Keeps a day's lot within the message size of any broker.
MOST_SCANS_LISTED = 2000
_STOPPED = Problem(
    "stream_stopped", "the last scans were unusable; check that the product is flowing"
)


class _Scan(NamedTuple):
    seq: int
    at_s: float
    status: ScanStatus
    contribution: Contribution | None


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
            findings["reasons"] = [
                Problem(
                    "stream_of_outliers",
                    "most scans are outliers; check the product and the window",
                )
            ]
        elif not self.pool.count:
            findings["reasons"] = [
                Problem(
                    "stream_without_scan",
                    "there is no usable scan; check that the product is flowing",
                )
            ]
        return findings


class StreamSums(NamedTuple):
    """All that a lot's summary needs of its earlier scans, so that they need not be read again."""

    tally: _Tally
    totals: StreamTotals
    like: Findings | None


class StreamLot:
    """A moving average of the last ``window_s``, in which flagged scans and gaps are skipped.

    Its decision and grade worsen at once, but improve only once they have been better for
    ``hold_s``. So they do not flicker at a limit, and never pass what the average does not.
    """

    def __init__(
        self,
        rules: Rules,
        window_s: float,
        hold_s: float,
        tags: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        self._rules, self._window_s, self._hold_s, self._tags = rules, window_s, hold_s, tags
        self._window: deque[_Scan] = deque()
        #: The seq of the newest scans, and whether each is usable.
        self._listed: deque[tuple[int, bool]] = deque(maxlen=MOST_SCANS_LISTED)
        self._recent, self._whole = _Tally(), _Tally()
        #: The newest usable scan, whose names, units and models the means take.
        self._like: Findings | None = None
        #: While a better average is held back: since when, and the worst average since then.
        self._improved: tuple[float, Findings] | None = None
        self._last_at_s: float | None = None
        self._is_out_of_limits = False
        #: The stream's own time, which goes on if the computer's clock is set back.
        self._now_s = 0.0
        self._unusable_in_a_row = 0
        self.totals = StreamTotals(first_seq=1, scans=0, skipped=0, duration_s=0, out_of_limits_s=0)
        self.average = Findings(status="invalid", reasons=[], values={}, authenticity={})

    @property
    def sums(self) -> StreamSums:
        return StreamSums(self._whole, self.totals, self._like)

    def resume(self, sums: StreamSums, listed: Iterable[tuple[int, bool]] = ()) -> None:
        """Take ``sums`` for all scans so far. ``listed`` says of each whether it is usable."""
        self._whole, self.totals, self._like = sums
        self._listed.extend(listed)

    def can_average(self, findings: Findings) -> bool:
        """False once a new model or rule has changed the names, units or bases of the values."""
        if findings["status"] != "ok" or self._like is None or not self._whole.pool.count:
            return True
        return scales_of(findings) == scales_of(self._like)

    def add(self, seq: int, findings: Findings, at_s: float | None) -> None:
        """Without ``at_s``, the scan is an earlier one, and stays out of the moving average."""
        self.totals["first_seq"] = min(seq, self.totals["first_seq"]) if self.count else seq
        if at_s is not None:
            self._advance(at_s)
        scan = self._sum_up(seq, findings, 1)
        is_usable = scan.contribution is not None
        if is_usable or self._like is None:
            self._like = findings
        if at_s is None:
            listed = sorted([*self._listed, (seq, is_usable)])
            self._listed = deque(listed, MOST_SCANS_LISTED)
            return
        self._listed.append((seq, is_usable))
        self._window.append(scan)
        self._recent.add(scan)
        self._unusable_in_a_row = 0 if is_usable else self._unusable_in_a_row + 1
        self._decide()

    def remove(self, seq: int, findings: Findings) -> None:
        """Take a scan out again, in a time that does not grow with the stream."""
        self._sum_up(seq, findings, -1)
        self._listed = deque((it for it in self._listed if it[0] != seq), MOST_SCANS_LISTED)
        for scan in [it for it in self._window if it.seq == seq]:
            self._window.remove(scan)
            self._recent.add(scan, -1)
            self._decide()

    @property
    def count(self) -> int:
        """How many scans the whole lot has, usable or not."""
        return self.totals["scans"] + self.totals["skipped"]

    @property
    def usable(self) -> int:
        """How many scans are in the moving average."""
        return self._recent.pool.count

    @property
    def age_s(self) -> float:
        """The time from the newest usable scan to the newest scan."""
        newest = (it.at_s for it in reversed(self._window) if it.contribution is not None)
        return self._now_s - next(newest, self._now_s)

    def running_summary(self) -> LotSummary:
        listed = [(scan.seq, scan.contribution is not None) for scan in self._window]
        return self._summary(self.average, listed[-MOST_SCANS_LISTED:])

    def summary(self) -> LotSummary:
        """The whole lot: the mean and range of all its usable scans."""
        findings = self._whole.mean(self._like or self.average, with_extremes=True)
        if out_s := self.totals["out_of_limits_s"]:
            share = out_s / self.totals["duration_s"]
            findings["reasons"].append(
                Problem(
                    "out_of_limits",
                    "out of limits for {out_s:.0f} s, {share:.0%} of the time",
                    out_s=out_s,
                    share=share,
                )
            )
        if outliers := self._whole.outliers:
            findings["reasons"].append(
                Problem(
                    "outliers_left_out",
                    "outliers that are left out of the mean: {outliers}",
                    outliers=outliers,
                )
            )
        return self._summary(self._rules.decide(findings, self._tags()), list(self._listed))

    def _summary(self, findings: Findings, listed: list[tuple[int, bool]]) -> LotSummary:
        return {
            **findings,
            "scans": [seq for seq, _ in listed],
            "flagged": [seq for seq, is_usable in listed if not is_usable],
            "complete": True,
            "layered": False,
            "stream": self.totals.copy(),
        }

    def _sum_up(self, seq: int, findings: Findings, weight: int) -> _Scan:
        is_usable = findings["status"] == "ok" and self.can_average(findings)
        contribution = Contribution.of(findings) if is_usable else None
        scan = _Scan(seq, self._now_s, findings["status"], contribution)
        self._whole.add(scan, weight)
        self.totals["scans" if is_usable else "skipped"] += weight
        return scan

    def _decide(self) -> None:
        average = self._recent.mean(self._like or self.average, with_extremes=False)
        # A gap is skipped only while the scans before it outweigh it.
        has_stopped = self._unusable_in_a_row > self.usable > 0
        average["reasons"] += [_STOPPED] if has_stopped else []
        self._rules.decide(average, self._tags(), may_pass=not has_stopped)
        self._is_out_of_limits = self._rules.breaks_a_limit(average)
        self.average = self._held(average)

    def _advance(self, at_s: float) -> None:
        step_s = 0.0 if self._last_at_s is None else max(at_s - self._last_at_s, 0.0)
        self._last_at_s = at_s
        # Nothing is known of a pause that is longer than the window.
        step_s = min(step_s, self._window_s)
        self._now_s += step_s
        self.totals["duration_s"] += step_s
        self.totals["out_of_limits_s"] += step_s * self._is_out_of_limits
        while self._window and self._now_s - self._window[0].at_s >= self._window_s - 1e-6:
            self._recent.add(self._window.popleft(), -1)

    def _held(self, average: Findings) -> Findings:
        """Return the average, with the decision and grade that the hold-off allows."""
        shown, now_s = self.average, self._now_s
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
        """Return the present values under an earlier, worse decision and grade."""
        if held is average:
            return average
        waiting = Problem(
            "decision_held",
            "the decision is held until it has been better for {hold_s:g} s",
            hold_s=self._hold_s,
        )
        restated = average | {"status": held["status"], "reasons": [waiting]}
        self._rules.decide(restated, self._tags())
        restated["decision"] = held["decision"]
        if "grade" in held:
            restated |= {"grade": held["grade"], "bin": held["bin"]}
            restated["possible_grades"] = held["possible_grades"]
        return restated

    def _is_better(self, one: Findings, other: Findings) -> bool:
        """Whether ``one`` has a better decision or grade, and neither is worse."""
        grades = [*(grade.name for grade in self._rules.grades), None]
        by_decision = _BEST_FIRST.index(other["decision"]) - _BEST_FIRST.index(one["decision"])
        by_grade = grades.index(other.get("grade")) - grades.index(one.get("grade"))
        return min(by_decision, by_grade) >= 0 and max(by_decision, by_grade) > 0
