"""What other rules would have made of a closed lot. Nothing is recorded."""

from collections.abc import Sequence
from copy import deepcopy

import msgspec

from nirmill_agent.protocol.results import (
    Findings,
    Lot,
    Result,
    may_pass,
    parts_of,
    predicted_values,
)
from nirmill_agent.results.lots.record import LotRecord
from nirmill_agent.results.rules import Definition, Rules
from nirmill_drivers.errors import InputError


def has_findings(lot: Lot) -> bool:
    return lot.get("decision") != "collected" and any(parts_of(lot))


def judged(lot: Lot, probes: Sequence[Result], rules: Rules) -> Findings:
    """Judge it as the station would, from the probes that it had; without them, from its mean."""
    if len(probes) < len(lot["scans"]):
        try:
            mean = rules.derive(_undecided(lot))
        except InputError as error:
            mean = _undecided(lot) | {"status": "outlier", "reasons": [error.problem]}
        return rules.decide(mean, lot["tags"], may_pass(lot))
    needed = len(probes) - len(lot["flagged"]) + (not lot["complete"])
    own = msgspec.convert(rules.table | {"lot": {"scans": needed}}, Definition)
    record = LotRecord(sample=lot["sample"], tags=lot["tags"], product=lot["product"], rules=own)
    for probe in probes:
        record.add(probe)
    return record.tally.summary()


def misfit(lot: Lot, rules: Rules) -> str | None:
    """Say why a station with the models that judged this lot would refuse the rules."""
    limits = (rules.limits, *(grade.limits for grade in rules.grades))
    # A lot does not list all the classes of an identity model.
    classes = {
        name: ["", *(it for each in limits if name in each for it in each[name].classes)]
        for name in lot.get("identity", {})
    }
    classes |= {name: ["genuine", "suspect"] for name in lot["authenticity"]}
    try:
        rules.check(_undecided(lot), classes)
    except InputError as error:
        return error.problem
    return None


def _undecided(lot: Lot) -> Findings:
    measured = predicted_values(lot)
    findings = Findings(
        status=lot["status"], reasons=[], values=measured, authenticity=lot["authenticity"]
    )
    findings = deepcopy(findings | {"identity": lot.get("identity", {})})
    for _, part in parts_of(findings):
        part.pop("limit", None)
    return findings
