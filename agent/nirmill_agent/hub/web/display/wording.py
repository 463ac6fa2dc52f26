"""A result's or lot's findings in the words and digits that an operator reads."""

import math
from typing import NamedTuple

from nirmill_agent.hub.web.display.text import sentence, title
from nirmill_agent.protocol.results import (
    Bounds,
    Decision,
    Findings,
    Identification,
    LimitCheck,
    Measurement,
    Verdict,
    reasons_of,
)
from nirmill_agent.results.decision import decision_of
from nirmill_drivers.problems import OTHER, Problem

WORDS: dict[Decision, str] = {
    "pass": "Pass",
    "fail": "Fail",
    "inconclusive": "Inconclusive",
    "outlier": "Outlier",
    "invalid": "No reading",
    "measured": "Measured",
    "collected": "Collected",
}
_VERDICT_TONES: dict[str | None, Decision] = {
    "genuine": "pass",
    "suspect": "fail",
    None: "inconclusive",
}
#: The codes of the reasons that explain, and leave the operator nothing to do.
_BACKGROUND = {
    *("gh", "nh", "residual", "unknown_class", "below_range", "above_range", "no_grade"),
    *("model_replaced", "model_changed_since", "judged_as_other"),
    *("out_of_limits", "outliers_left_out", "decision_held"),
}
_MAX_DECIMALS = 6
_NO_VALUE = "–"


class Look(NamedTuple):
    """Each tone has its own symbol and pattern, so that none depends on colour."""

    tone: Decision
    word: str

    @classmethod
    def of(cls, decision: Decision) -> "Look":
        return cls(decision, WORDS[decision])


class Reading(NamedTuple):
    """One value, authenticity verdict or identification. ``why`` explains a look that is bad."""

    name: str
    value: str
    unit: str
    look: Look
    model: str
    interval: str = ""
    limit: str = ""
    grades: str = ""
    basis: str = ""
    why: str = ""
    note: str = ""
    spread: str = ""
    is_number: bool = True

    @property
    def is_trusted(self) -> bool:
        return self.look.tone not in ("outlier", "invalid")


class Reasons(NamedTuple):
    """The one thing to read at once, and the rest."""

    first: str
    others: list[str]


def look_of(findings: Findings) -> Look:
    """The station's decision. Where only authenticity led to it, it has that verdict's word."""
    decision = decision_of(findings)
    if findings.get("kind") == "check" and decision == "measured":
        return Look(decision, "Check cell")
    deciding = [reading.look for reading in readings(findings) if reading.look.tone == decision]
    is_one_word = decision in ("pass", "fail") and len(set(deciding)) == 1
    return deciding[0] if is_one_word else Look.of(decision)


def readings(findings: Findings) -> list[Reading]:
    """No part of a doubtful scan is trusted, even one whose own model had no doubt."""
    found = [
        *(_identification(name, part) for name, part in findings.get("identity", {}).items()),
        *(_verdict(name, part) for name, part in findings["authenticity"].items()),
        *(_measurement(name, part) for name, part in findings["values"].items()),
    ]
    if findings["status"] == "ok":
        return found
    doubt = Look("outlier", "Not reliable")
    return [
        each if each.look.tone == "invalid" else each._replace(look=doubt, why="", note="")
        for each in found
    ]


def foremost(findings: Findings, room: int) -> list[Reading]:
    """As many readings as there is room for, in their order, and never without the worst."""
    every = readings(findings)
    urgency = {"fail": 0, "inconclusive": 1, "pass": 2}
    kept = sorted(every, key=lambda reading: urgency.get(reading.look.tone, 3))[:room]
    return [reading for reading in every if reading in kept]


def reasons(findings: Findings) -> Reasons:
    decision = decision_of(findings)
    stated = [sentence(reason) for reason in findings["reasons"]]
    remedies = [sentence(it) for it in reasons_of(findings) if _has_remedy(it)]
    missed = [each for each in readings(findings) if each.why]
    limits = [each.why for each in sorted(missed, key=lambda each: each.look.tone != decision)]
    if decision == "invalid":
        leading = [*remedies, *stated, "The scan was unusable; scan again."]
    elif decision == "outlier":
        leading = [*remedies, "The values are not reliable; scan again, or ask the lab."]
    elif decision == "collected":
        leading = [*remedies, "Stored for a first model. Keep a bag of it for the lab."]
    elif decision == "fail":
        leading = [*limits, *stated]
    else:
        leading = [*remedies, *limits, *stated]
    first = next(iter(leading), "")
    return Reasons(first, [reason for reason in (*limits, *stated) if reason != first])


def basis_of(part: Measurement) -> str:
    if "moisture_basis" not in part:
        return ""
    return f"{part['moisture_basis']:g}% moisture" if part["moisture_basis"] else "dry matter"


def bounds_of(limit: Bounds) -> dict[str, float]:
    ends = {"min": limit.get("min"), "max": limit.get("max")}
    return {end: bound for end, bound in ends.items() if bound is not None}


def verdict_tone(part: Verdict) -> Decision:
    if "limit" in part:
        return part["limit"]["outcome"]
    # A verdict has no limit in a result of release 0.1.0, and where only a grade depends on it.
    return _VERDICT_TONES[part["verdict"]]


def _has_remedy(reason: Problem) -> bool:
    cause = Problem.of(reason.arguments.get("why")) if reason.code == "probe_left_out" else reason
    # Stored results of earlier releases have no codes, and give a remedy after a semicolon.
    return "; " in cause if cause.code == OTHER else cause.code not in _BACKGROUND


def _identification(name: str, part: Identification) -> Reading:
    limit, identity, probability = part.get("limit"), part["identity"], part["probability"]
    rule = " or ".join(limit.get("classes", [])) if limit else ""
    look = _look_at_limit(limit) if identity is not None else Look.of("invalid")
    others = [each for each in part["candidates"] if each != identity]
    why = {
        "fail": f"{title(name)} must be {rule}, but it looks like {identity}.",
        "inconclusive": f"{title(name)} may not be {rule}; scan again, or ask the lab.",
    }
    # No model is certain, so rounding stops short of 100%.
    sure = "" if probability is None else f"{min(probability, 0.99):.0%} likely"
    return Reading(
        title(name),
        identity or _NO_VALUE,
        sure,
        look,
        part["model"],
        limit=rule,
        why=why.get(look.tone, ""),
        note=f"Could also be {' or '.join(others)}." if others else "",
        is_number=False,
    )


def _verdict(name: str, part: Verdict) -> Reading:
    verdict, score = part["verdict"], part["score"]
    if score is None:
        return Reading(name, _NO_VALUE, "", Look.of("invalid"), part["model"])
    look = Look(verdict_tone(part), title(verdict or "not confirmed"))
    why = f"The sample does not match genuine {name}." if look == ("fail", "Suspect") else ""
    shown = _digits(score, _enough_decimals(2, [score], [1.0]))
    return Reading(name, shown, "score", look, part["model"], limit="genuine up to 1", why=why)


def _measurement(name: str, part: Measurement) -> Reading:
    value, low, high, unit = part["value"], part["low"], part["high"], part["unit"] or ""
    name, limit = title(name), part.get("limit")
    rule = _rule(limit, unit) if limit else ""
    if part["status"] == "invalid" or value is None or low is None or high is None:
        look = Look.of("invalid")
        return Reading(name, _NO_VALUE, "", look, part["model"], limit=rule, basis=basis_of(part))
    graded = part.get("grades", {})
    bounds = [end for it in (limit, *graded.values()) if it for end in bounds_of(it).values()]
    # Two digits of the interval's width, and the one decimal that is customary for percentages.
    width = min(max(high - low, 1e-4), 1e3)
    decimals = max(int(abs(value) < 200 and width < 50), 1 - math.floor(math.log10(width)))
    decimals = _enough_decimals(decimals, [value, low, high], bounds)
    look = _look_at_limit(limit) if part["status"] == "ok" else Look.of("outlier")
    why = {
        "fail": f"{name} must be {rule}.",
        "inconclusive": (
            f"{name} could be on either side of its limit ({rule}); scan again, or ask the lab."
        ),
    }
    spread = ""
    if "least" in part and "most" in part and part.get("spread") != 0:
        spread = f"{_digits(part['least'], decimals)} to {_digits(part['most'], decimals)}"
    return Reading(
        name,
        _digits(value, decimals),
        unit,
        look,
        part["model"],
        interval=f"{_digits(low, decimals)} to {_digits(high, decimals)}",
        limit=rule,
        grades="; ".join(f"{grade}: {_rule(each, unit)}" for grade, each in graded.items()),
        basis=basis_of(part),
        why=why.get(look.tone, ""),
        note=_note(part, value, unit),
        spread=spread,
    )


def _note(part: Measurement, value: float, unit: str) -> str:
    if unit.startswith("%") and not 0 <= value <= 100:
        return f"Estimates scatter, so they can read {'under 0' if value < 0 else 'over 100'}%."
    if part.get("new_harvest"):
        return "No lab check covers this, so the interval is wider."
    if "derived_from" in part:
        return f"From {' and '.join(part['derived_from']).replace('_', ' ')}."
    return ""


def _look_at_limit(limit: LimitCheck | None) -> Look:
    return Look.of(limit["outcome"] if limit else "measured")


def _rule(limit: Bounds, unit: str) -> str:
    ends = [f"{bound:.10g}".replace("-", "−") for bound in bounds_of(limit).values()]
    opening = "" if len(ends) == 2 else "at least " if "min" in limit else "at most "
    return f"{opening}{' to '.join(ends)} {unit}".strip()


def _enough_decimals(decimals: int, numbers: list[float], bounds: list[float]) -> int:
    """Add digits until rounding moves no number onto or across a limit."""
    while decimals < _MAX_DECIMALS and any(
        number != bound and (round(number, decimals) - bound) * (number - bound) <= 0
        for number in numbers
        for bound in bounds
    ):
        decimals += 1
    return decimals


def _digits(number: float, decimals: int) -> str:
    # Only a wild outlier is this large, and all its digits would break the page.
    layout = ".1e" if abs(number) >= 1e7 else f"z.{decimals}f"
    return format(number, layout).replace("-", "−")
