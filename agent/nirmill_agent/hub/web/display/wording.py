"""A result's or lot's findings in the words and digits that an operator reads."""

import math
from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import compress
from typing import NamedTuple

from nirmill_agent.hub.web.display.language import _, spoken
from nirmill_agent.hub.web.display.text import figure, sentence, title
from nirmill_agent.protocol.results import (
    ENTERED,
    Bounds,
    Decision,
    Findings,
    Identification,
    LimitCheck,
    Measurement,
    Verdict,
    reasons_of,
    scanned_values,
)
from nirmill_agent.results.limits import decision_of
from nirmill_agent.results.wording import settlement_text
from nirmill_drivers.problems import OTHER, Problem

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


def words() -> dict[Decision, str]:
    return {
        "pass": _("Pass"),
        "fail": _("Fail"),
        "inconclusive": _("Inconclusive"),
        "outlier": _("Outlier"),
        "invalid": _("No reading"),
        "measured": _("Measured"),
        "collected": _("Collected"),
    }


class Look(NamedTuple):
    """How a decision is shown. Each tone has a symbol and pattern, so none depends on colour."""

    tone: Decision
    word: str

    @classmethod
    def of(cls, decision: Decision) -> "Look":
        return cls(decision, words()[decision])


class Reading(NamedTuple):
    """One value, authenticity verdict or identification. ``why`` says which limit it misses."""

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
    is_entered: bool = False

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
    if "settled" in findings:
        return Look(decision, _("Accepted") if decision == "pass" else _("Rejected"))
    if findings.get("kind") == "check" and decision == "measured":
        return Look(decision, _("Check cell"))
    if not findings["authenticity"]:
        return Look.of(decision)
    deciding = [reading.look for reading in readings(findings) if reading.look.tone == decision]
    is_one_word = decision in ("pass", "fail") and len(set(deciding)) == 1
    return deciding[0] if is_one_word else Look.of(decision)


def readings(findings: Findings) -> list[Reading]:
    """No part of a doubtful scan is trusted, even one whose own model had no doubt."""
    lab = findings["settled"]["lab"] if "settled" in findings else {}
    found = [
        *(_identification(name, part) for name, part in findings.get("identity", {}).items()),
        *(_verdict(name, part) for name, part in findings["authenticity"].items()),
        *(_measurement(name, part, lab) for name, part in findings["values"].items()),
    ]
    if findings["status"] == "ok":
        return found
    doubt = Look("outlier", _("Not reliable"))
    return [
        each
        if each.look.tone == "invalid" or each.model == ENTERED
        else each._replace(look=doubt, why="", note="")
        for each in found
    ]


def foremost(findings: Findings, room: int, of_scans: bool = False) -> list[Reading]:
    """As many readings as there is room for, in their order, and never without the worst."""
    every = readings(findings | {"values": scanned_values(findings)} if of_scans else findings)
    urgency = {"fail": 0, "inconclusive": 1, "pass": 2}
    # The weight shows with the load's tags anyway.
    kept = sorted(
        every,
        key=lambda it: urgency.get(it.look.tone, 4 if it.is_entered and it.unit == "t" else 3),
    )[:room]
    return [reading for reading in every if reading in kept]


def reasons(findings: Findings) -> Reasons:
    decision = decision_of(findings)
    problems = reasons_of(findings)
    stated = list(map(sentence, problems))
    remedies = list(compress(stated, map(_has_remedy, problems)))
    missed = [each for each in readings(findings) if each.why]
    limits = [each.why for each in sorted(missed, key=lambda each: each.look.tone != decision)]
    if "settled" in findings:
        leading = [sentence(settlement_text(findings["settled"]))]
    elif decision == "invalid":
        leading = [*remedies, *stated, _("The scan was unusable; scan again.")]
    elif decision == "outlier":
        leading = [*remedies, _("The values are not reliable; scan again, or ask the lab.")]
    elif decision == "collected":
        leading = [*remedies, _("Stored for a first model. Keep a bag of it for the lab.")]
    elif decision == "fail":
        leading = [*limits, *stated]
    else:
        leading = [*remedies, *limits, *stated]
    first = next(iter(leading), "")
    return Reasons(first, [reason for reason in (*limits, *stated) if reason != first])


def basis_of(part: Measurement) -> str:
    if "moisture_basis" not in part:
        return ""
    basis = part["moisture_basis"]
    return _("{basis:g}% moisture", basis=basis) if basis else _("dry matter")


def name_of(name: str, part: Measurement) -> str:
    return _("{name} (entered)", name=title(name)) if "entered" in part else title(name)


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
    name, rule = title(name), _either(limit.get("classes", [])) if limit else ""
    look = _look_at_limit(limit) if identity is not None else Look.of("invalid")
    others = _either(each for each in part["candidates"] if each != identity)
    why = {
        "fail": _(
            "{name} must be {rule}, but it looks like {found}.",
            name=name,
            rule=rule,
            found=identity,
        ),
        "inconclusive": _(
            "{name} may not be {rule}; scan again, or ask the lab.", name=name, rule=rule
        ),
    }
    # No model is certain, so rounding stops short of 100%.
    sure = "" if probability is None else _("{share:.0%} likely", share=min(probability, 0.99))
    return Reading(
        name,
        identity or _NO_VALUE,
        sure,
        look,
        part["model"],
        limit=rule,
        why=why.get(look.tone, ""),
        note=_("Could also be {others}.", others=others) if others else "",
        is_number=False,
    )


def _verdict(name: str, part: Verdict) -> Reading:
    verdict, score = part["verdict"], part["score"]
    if score is None:
        return Reading(name, _NO_VALUE, "", Look.of("invalid"), part["model"])
    word = {"genuine": _("Genuine"), "suspect": _("Suspect"), None: _("Not confirmed")}[verdict]
    look, rule = Look(verdict_tone(part), word), _("genuine up to 1")
    is_false = (look.tone, verdict) == ("fail", "suspect")
    why = _("The sample does not match genuine {name}.", name=name) if is_false else ""
    shown = _digits(score, _enough_decimals(2, [score], [1.0]))
    return Reading(name, shown, _("score"), look, part["model"], limit=rule, why=why)


def _measurement(key: str, part: Measurement, lab: Mapping[str, float]) -> Reading:
    value, low, high, unit = part["value"], part["low"], part["high"], part["unit"] or ""
    name, limit, graded = title(key), part.get("limit"), part.get("grades", {})
    rule = _rule(limit, unit) if limit else ""
    lacking = _("Not entered") if "entered" in part else _("Not known")
    blank = Reading(
        name_of(key, part),
        _NO_VALUE,
        "",
        Look("invalid", lacking) if "of_load" in part else Look.of("invalid"),
        part["model"],
        limit=rule,
        basis=basis_of(part),
        is_entered="entered" in part,
    )
    if part["status"] == "invalid" or value is None or low is None or high is None:
        return blank
    bounds = [end for it in (limit, *graded.values()) if it for end in bounds_of(it).values()]
    decimals = _enough_decimals(_decimals(part, value, high - low), [value, low, high], bounds)
    look = _look_at_limit(limit) if part["status"] == "ok" else Look.of("outlier")
    if look.tone == "measured" and "of_load" in part:
        look = look._replace(word="")
    spread = ""
    if "least" in part and "most" in part and part.get("spread") != 0:
        spread = _span(_digits(part["least"], decimals), _digits(part["most"], decimals))
    return blank._replace(
        value=_digits(value, decimals),
        unit=unit,
        look=look,
        interval=_span(_digits(low, decimals), _digits(high, decimals)) if low < high else "",
        grades="; ".join(f"{grade}: {_rule(each, unit)}" for grade, each in graded.items()),
        why=_missed(name, rule, look.tone),
        note=_note(key, part, value, lab),
        spread=spread,
    )


def _missed(name: str, rule: str, outcome: Decision) -> str:
    if outcome == "inconclusive":
        return _(
            "{name} could be on either side of its limit ({rule}); scan again, or ask the lab.",
            name=name,
            rule=rule,
        )
    return _("{name} must be {rule}.", name=name, rule=rule) if outcome == "fail" else ""


def _decimals(part: Measurement, value: float, width: float) -> int:
    if not width and "of_load" in part:
        most = _MAX_DECIMALS if "entered" in part else 2
        return next((each for each in range(most) if round(value, each) == value), most)
    # Two digits of the interval's width, and the one decimal that is customary for percentages.
    width = min(max(width, 1e-4), 1e3)
    return max(int(abs(value) < 200 and width < 50), 1 - math.floor(math.log10(width)))


def _note(name: str, part: Measurement, value: float, lab: Mapping[str, float]) -> str:
    if name in lab:
        return _("The lab found {number:g}.", number=lab[name])
    if "entered" in part:
        return _("Entered, not measured by NIR.")
    if (part["unit"] or "").startswith("%") and not 0 <= value <= 100:
        if value < 0:
            return _("Estimates scatter, so they can read under 0%.")
        return _("Estimates scatter, so they can read over 100%.")
    if part.get("new_harvest") and part["model"] != ENTERED:
        return _("No lab check covers this, so the interval is wider.")
    sources = []
    for source in part.get("derived_from", ()):
        named = spoken().name(source) or source.replace("_", " ")
        is_labs = source in lab and "of_load" in part
        sources.append(_("the lab's {name}", name=named) if is_labs else named)
    if sources[1:]:
        return _("From {one} and {other}.", one=sources[0], other=sources[1])
    return _("From {one}.", one=sources[0]) if sources else ""


def _either(names: Iterable[str]) -> str:
    first, *rest = list(names) or [""]
    return reduce(lambda one, other: _("{one} or {other}", one=one, other=other), rest, first)


def _span(low: str, high: str) -> str:
    return _("{low} to {high}", low=low, high=high)


def _look_at_limit(limit: LimitCheck | None) -> Look:
    return Look.of(limit["outcome"] if limit else "measured")


def _rule(limit: Bounds, unit: str) -> str:
    ends = [figure(bound, ".10g") for bound in bounds_of(limit).values()]
    amount = f"{_span(*ends) if ends[1:] else ''.join(ends)} {unit}".strip()
    if ends[1:]:
        return amount
    if "min" in limit:
        return _("at least {amount}", amount=amount)
    return _("at most {amount}", amount=amount)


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
    return figure(number, layout)
