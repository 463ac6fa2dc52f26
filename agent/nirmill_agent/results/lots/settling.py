"""What a closed lot becomes by its entered values, the lab's values and a person's decision."""

from collections.abc import Mapping
from copy import deepcopy

from nirmill_agent.protocol.commands import SettleCommand
from nirmill_agent.protocol.results import (
    ENTERED,
    LotSummary,
    Settlement,
    may_pass,
    parts_of,
    scanned_values,
    stated,
)
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.results.entered import Entered, exact
from nirmill_agent.results.grades import Grade, grade_by_values
from nirmill_agent.results.rules import Definition, Rules
from nirmill_agent.results.wording import OUTCOMES
from nirmill_drivers.errors import InputError

# A lab value is taken as mistyped if it differs from the scans' by this factor, and by as many
# widths of their interval.
_SLIP = 5


def measured(summary: LotSummary, rules: Rules, tags: Mapping[str, str]) -> LotSummary:
    """Return the lot as its scans and its present tags alone decide it."""
    own = deepcopy(summary)
    if earlier := own.pop("settled", None):
        own["decision"] = earlier["was"]
        if "grade" in own:
            own["grade"], own["bin"] = earlier["was_grade"], None
    if rules.of_load:
        rules.decide(own, tags, may_pass(own))
    return stated(own)


def by_the_lab(
    summary: LotSummary, rules: Rules, tags: Mapping[str, str], lab: Mapping[str, float]
) -> LotSummary:
    """Decide as if the lab's values had been measured, without any error."""
    trial = deepcopy(summary)
    values, given = scanned_values(trial), set(lab)
    for name, part in values.items():
        if name in lab:
            values[name] = part | exact(lab[name], part["unit"])
        elif name in rules.derived and given.intersection(part.get("derived_from", ())):
            values[name] = rules.derived[name].compute(values)
            given.add(name)
    if trial["status"] != "ok":
        # The lab's values can be trusted. Each scanned value keeps its own status.
        trial["status"], trial["identity"] = "ok", {}
    trial["values"] = values
    typed = {**tags, **{name: f"{lab[name]:.9f}" for name in rules.entries if name in lab}}
    rules.complete(trial, typed)
    judged = rules.subjects | trial["authenticity"].keys()
    limited = (part for name, part in parts_of(trial) if name in judged)
    is_replaced = bool(lab) and all(part["model"] == ENTERED for part in limited)
    rules.decide(trial, typed, is_replaced or may_pass(trial))
    return trial


def ruling(
    summary: LotSummary, rules: Definition, tags: Mapping[str, str], command: SettleCommand
) -> Settlement:
    """Return a person's command as a settlement, or refuse it."""
    decision, lab = command.get("decision", "pass"), command.get("lab", {})
    if (decision == "fail") if "grade" in command else ("decision" not in command):
        raise InputError("no_ruling", "either accept the lot, reject it, or give it a grade")
    if rules.collects:
        raise InputError("nothing_to_settle", "its product had no model, so it has no decision")
    own = measured(summary, rules, tags)
    for name, number in lab.items():
        _require_plausible(own, rules, name, number)
    trial = by_the_lab(own, rules, tags, lab)
    standing = summary["decision"]
    if (standing, trial["decision"], decision) == ("inconclusive", "fail", "pass"):
        # The lab has ended the doubt, so to accept the lot is to overrule a fail.
        standing = "fail"
    if standing != "inconclusive" and not command.get("overrule"):
        raise InputError(
            "needs_manager",
            "only a manager can overrule this lot's decision: {decision}",
            decision=OUTCOMES[standing],
        )
    settlement = Settlement(
        decision=decision,
        grade=command.get("grade") and _grade_named(command["grade"], rules),
        lab=lab,
        by=command["by"],
        why=command["why"],
        time=timestamp(),
        was=own["decision"],
        was_grade=own.get("grade"),
    )
    if decision == "pass" and rules.grades and not _grade(settlement, trial, rules):
        raise InputError(
            "grade_needed",
            "its values give it no grade, so name one: {grades}",
            grades=", ".join(grade.name for grade in rules.grades),
        )
    return settlement


def settled(
    own: LotSummary, rules: Rules, tags: Mapping[str, str], settlement: Settlement
) -> LotSummary:
    """Put a settlement over the `measured` lot, whose own values stay as they are.

    A rejection always stands. An acceptance does not cover a fault that has come to light since.
    """
    trial, grade = by_the_lab(own, rules, tags, settlement["lab"]), None
    if settlement["decision"] == "pass":
        grade = _grade(settlement, trial, rules)
        has_worsened = own["decision"] in {"fail", "outlier", "invalid"} - {settlement["was"]}
        if has_worsened or (rules.grades and not grade):
            return own
    of_load = {name: part for name, part in trial["values"].items() if "of_load" in part}
    ruled = own | {"decision": settlement["decision"], "values": own["values"] | of_load}
    ruled["settled"] = settlement | {"was": own["decision"], "was_grade": own.get("grade")}
    if rules.grades:
        ruled["grade"], ruled["bin"] = (grade.name, grade.bin) if grade else (None, None)
    return ruled


def _grade(settlement: Settlement, trial: LotSummary, rules: Rules) -> Grade | None:
    named = (grade for grade in rules.grades if grade.name == settlement["grade"])
    return next(named, None) or grade_by_values(trial, rules.grades)[0]


def _grade_named(name: str, rules: Rules) -> str:
    known = [grade.name for grade in rules.grades]
    alike = [each for each in known if each.casefold() == name.casefold()]
    if name not in known and len(alike) != 1:
        raise InputError(
            "no_such_grade",
            "this lot's product has no grade {grade}; it has: {grades}",
            grade=name,
            grades=", ".join(known) or "–",
        )
    return name if name in known else alike[0]


def _require_plausible(own: LotSummary, rules: Rules, name: str, number: float) -> None:
    scanned = scanned_values(own)
    if name in rules.entries:
        rules.entries[name].plausible(name, number)
        return
    if name not in scanned:
        raise InputError(
            "no_such_lab_value",
            "this lot has no value {name}; it has: {known}",
            name=name,
            known=", ".join([*scanned, *rules.entries]) or "–",
        )
    part = scanned[name]
    Entered(part["unit"]).plausible(name, number)
    value, width = part["value"] or 0, (part["high"] or 0) - (part["low"] or 0)
    sizes = sorted(map(abs, (number, value)))
    is_far = abs(number - value) > _SLIP * width and sizes[1] > _SLIP * sizes[0]
    if is_far and part["status"] == "ok":
        raise InputError(
            "lab_value_slipped",
            "{name} was scanned as {value:.4g}, so {number:g} looks mistyped; "
            "check it, or settle the lot without it",
            name=name,
            value=value,
            number=number,
        )
