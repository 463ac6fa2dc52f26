"""Grades, best first: the first whose limits hold is a sample's grade."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Annotated, TypeAlias

import msgspec

from nirmill_agent.protocol.results import Findings
from nirmill_agent.results.limits import Limit, possible_classes
from nirmill_drivers.problems import Problem

#: The samples that are still possible. For each name, and whether it is a class or a value, this
#: holds one example of each case that the limits tell apart.
_Region: TypeAlias = Mapping[tuple[str, bool], frozenset[float | str]]
_Limits: TypeAlias = Iterable[tuple[str, Limit]]
_ANY_OTHER_CLASS = ""
NO_GRADE = Problem("no_grade", "the values reach no grade")


class Grade(msgspec.Struct, frozen=True, omit_defaults=True):
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=64)]
    #: A PLC reads it from one register, where 0 means none.
    bin: Annotated[int, msgspec.Meta(ge=1, le=65535)] | None = None
    limits: dict[str, Limit] = {}


def assign_grade(findings: Findings, grades: Sequence[Grade]) -> Grade | None:
    """Grade decided ``findings`` by their values, and list all that their intervals allow.

    To reach a grade is to pass, unless a limit is in doubt. To reach none is to fail.
    """
    findings["grade"], findings["bin"], findings["possible_grades"] = None, None, []
    for name, part in findings["values"].items():
        limits = {it.name: it.limits[name] for it in grades if name in it.limits}
        if bounds := {grade: limit.bounds for grade, limit in limits.items() if not limit.classes}:
            part["grades"] = bounds
    if findings["decision"] in ("fail", "outlier", "invalid"):
        return None
    findings["possible_grades"] = [each.name for each in reachable(grades, _intervals(findings))]
    grade, is_unknown = grade_by_values(findings, grades)
    if grade:
        findings["grade"] = grade.name
        if findings["decision"] == "measured":
            findings["decision"] = "pass"
    elif is_unknown:
        findings["decision"] = "inconclusive"
    else:
        findings["decision"] = "fail"
        findings["reasons"].append(NO_GRADE)
    return grade


def grade_by_values(findings: Findings, grades: Sequence[Grade]) -> tuple[Grade | None, bool]:
    """Return the first grade whose limits hold, and whether a missing value leaves it unknown."""
    for grade in grades:
        outcomes = {limit.judge(findings, name, True) for name, limit in grade.limits.items()}
        if "fail" not in outcomes:
            return (None, True) if "inconclusive" in outcomes else (grade, False)
    return None, False


def reachable(grades: Sequence[Grade], within: _Limits) -> list[Grade]:
    """Return the grades that some sample ``within`` these limits would get."""
    within = list(within)
    by_subject = defaultdict(list)
    for name, limit in chain(within, *(grade.limits.items() for grade in grades)):
        by_subject[name, bool(limit.classes)].append(limit)
    everything = {subject: _representatives(limits) for subject, limits in by_subject.items()}
    region = _narrowed(everything, within)
    return [
        grade
        for rank, grade in enumerate(grades)
        if _can_miss(_narrowed(region, grade.limits.items()), grades[:rank])
    ]


def _intervals(findings: Findings) -> Iterator[tuple[str, Limit]]:
    """Yield what the sample may really be, as limits."""
    for name, part in findings["values"].items():
        if part["value"] is not None:
            yield name, Limit(part["low"], part["high"])
    for name in (*findings["authenticity"], *findings.get("identity", {})):
        if classes := possible_classes(findings, name):
            yield name, Limit(classes=tuple(classes))


def _representatives(limits: Sequence[Limit]) -> frozenset[float | str]:
    if classes := [each for limit in limits for each in limit.classes]:
        return frozenset([*classes, _ANY_OTHER_CLASS])
    ends = [end for limit in limits for end in limit.span]
    return frozenset([*ends, *(math.nextafter(end, math.inf) for end in ends), -math.inf])


def _narrowed(region: _Region, limits: _Limits) -> _Region:
    narrow = dict(region)
    for name, limit in limits:
        subject = name, bool(limit.classes)
        narrow[subject] = frozenset(filter(limit.admits, narrow[subject]))
    return narrow


def _can_miss(region: _Region, better: Sequence[Grade]) -> bool:
    """Whether some sample in ``region`` breaks a limit of each of the ``better`` grades."""
    if not all(region.values()):
        return False
    if not better:
        return True
    for name, limit in better[0].limits.items():
        subject, inside = (name, bool(limit.classes)), _narrowed(region, [(name, limit)])
        if _can_miss({**region, subject: region[subject] - inside[subject]}, better[1:]):
            return True
        region = inside
    return False
