"""A lot of a few probes, such as a truck's."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping

from nirmill_agent.protocol.results import Findings, LotSummary, parts_of
from nirmill_agent.results.lots.pool import Pool, scales_of
from nirmill_agent.results.rules import Rules
from nirmill_drivers.problems import Problem

# One outlier may be a stone or chaff. More than one in four is something in the load.
_PROBES_PER_OUTLIER = 4


class ProbedLot:
    """Takes probes until there are ``needed`` usable ones, and more where they could decide."""

    def __init__(
        self,
        rules: Rules,
        needed: int,
        most: int,
        tags: Callable[[], Mapping[str, str]] = dict,
        version: str | None = None,
    ) -> None:
        """``version`` is that of the product's definition which the ``rules`` belong to."""
        self._needed, self._most = needed, most
        self._rules, self._tags, self._version = rules, tags, version
        self.probes: dict[int, Findings] = {}

    def add(self, seq: int, findings: Findings) -> None:
        """Keep the probes in order, also when a correction brings an earlier one."""
        is_earlier = seq < next(reversed(self.probes), 0)
        self.probes[seq] = findings
        if is_earlier:
            self.probes = dict(sorted(self.probes.items()))

    @property
    def usable(self) -> dict[int, Findings]:
        """The unflagged probes that are in the units which the lot's limits were written for.

        Where no probe states the lot's version, the units of the newest count.
        """
        passed = {seq: probe for seq, probe in self.probes.items() if probe["status"] == "ok"}
        own = [it for it in passed.values() if it.get("product_version") == self._version]
        scales = scales_of((own or [*passed.values()])[-1]) if passed else None
        return {seq: probe for seq, probe in passed.items() if scales_of(probe) == scales}

    def summary(self) -> LotSummary:
        usable = self.usable
        pool = Pool.of(usable.values())
        findings = self._mean(pool)
        layers = list(_disagreements(pool, usable.values()))
        too_few = Problem(
            "too_few_probes",
            "only {n_usable} of {needed} probes are usable; probe again",
            n_usable=len(usable),
            needed=self._needed,
        )
        objections = layers if len(usable) >= self._needed else [*layers, too_few]
        remarks = list(self._remarks(usable))
        findings["reasons"] = objections + remarks if usable else remarks
        return {
            **self._rules.decide(findings, self._tags(), may_pass=not objections),
            "scans": list(self.probes),
            "flagged": [seq for seq in self.probes if seq not in usable],
            "complete": len(usable) >= self._needed,
            "layered": bool(layers),
            "stream": None,
        }

    def advice(self) -> Problem | None:
        """Say what the operator should do next, or nothing once the lot can close."""
        taken, usable = len(self.probes), len(self.usable)
        spare = self._most - taken
        wanted = max(self._needed - usable, self._outliers * _PROBES_PER_OUTLIER - self._judged)
        if taken < self._needed or 0 < wanted <= spare:
            if taken == usable:
                return Problem(
                    "next_probe",
                    "probe {number} of {needed}",
                    number=usable + 1,
                    needed=self._needed,
                )
            if taken - usable == 1:
                return Problem("probe_flagged", "probe again: a probe was flagged")
            return Problem(
                "probes_flagged", "probe again: {n} probes were flagged", n=taken - usable
            )
        if wanted <= 0 < spare and self._could_settle(usable + spare):
            return Problem("probe_could_settle", "probe again: that could settle the decision")
        return None

    @property
    def _outliers(self) -> int:
        return sum(probe["status"] == "outlier" for probe in self.probes.values())

    @property
    def _judged(self) -> int:
        """The probes that are usable or outliers. An invalid one says nothing of the load."""
        return len(self.usable) + self._outliers

    def _mean(self, pool: Pool) -> Findings:
        nothing = Findings(status="invalid", reasons=[], values={}, authenticity={})
        findings = pool.mean(next(reversed((self.usable or self.probes).values()), nothing))
        if self._outliers * _PROBES_PER_OUTLIER > self._judged:
            findings["status"] = "outlier"
        return findings

    def _remarks(self, usable: Mapping[int, Findings]) -> Iterator[str]:
        for number, (seq, probe) in enumerate(self.probes.items(), 1):
            if seq not in usable:
                why = next(
                    iter(probe["reasons"]),
                    Problem("model_changed_since", "the model or its units have changed since"),
                )
                yield Problem(
                    "probe_left_out",
                    "probe {number} is left out of the mean: {why}",
                    number=number,
                    why=why,
                )
        models = {
            tuple(part["model"] for part in each["values"].values()) for each in usable.values()
        }
        if len(models) > 1:
            yield Problem("model_replaced", "a model was replaced between the probes")

    def _could_settle(self, n_scans: int) -> bool:
        """Decide as if all probes were in, and had moved the mean one standard error our way."""
        summary = self.summary()
        if not _is_in_doubt(summary) or summary["layered"]:
            return False
        pool = Pool.of(self.usable.values())
        hoped = self._mean(pool)
        for name, part in hoped["values"].items():
            sums = pool.values[name]
            shift = sums.sampling_sd * math.sqrt(1 / sums.count - 1 / n_scans)
            half = max(sums.half_width(n_scans) - shift, 0)
            part["low"], part["high"] = sums.mean - half, sums.mean + half
        return not _is_in_doubt(self._rules.decide(hoped, self._tags()))


def _disagreements(pool: Pool, usable: Collection[Findings]) -> Iterator[str]:
    """Probes disagree if their intervals have no value in common, or their classes differ."""
    for name, sums in pool.values.items():
        parts = [probe["values"][name] for probe in usable]
        if max(part["low"] or 0 for part in parts) > min(part["high"] or 0 for part in parts):
            yield Problem(
                "layered_value",
                "the load is layered: {name} runs from {least:.4g} to {most:.4g} between "
                "its probes; send a mixed sample to the lab",
                name=name,
                least=sums.ends[0],
                most=sums.ends[-1],
            )
    for name in pool.disputed():
        yield Problem(
            "layered_class",
            "the load is layered: its probes differ in {name}; send samples to the lab",
            name=name,
        )


def _is_in_doubt(findings: Findings) -> bool:
    """Whether a scanned part lies across its limit. More probes cannot supply an entered value."""
    known = (part for _, part in parts_of(findings) if part.get("status") != "invalid")
    outcomes = [part["limit"]["outcome"] for part in known if "limit" in part]
    return findings["decision"] == "inconclusive" and "inconclusive" in outcomes
