"""Results in the words and digits that an operator reads."""

import math
from typing import Literal, NamedTuple

from nirmill_agent.protocol.results import Bounds, Measurement, Result, Verdict
from nirmill_agent.protocol.wire import parse_time

#: Each tone has its own symbol and pattern, so that none depends on colour.
Tone = Literal["invalid", "fail", "outlier", "inconclusive", "pass", "plain"]


class Look(NamedTuple):
    tone: Tone
    word: str
    why: tuple[str, ...] = ()


class Reading(NamedTuple):
    """One value or authenticity verdict of a result."""

    name: str
    value: str
    unit: str
    interval: str
    limit: str
    look: Look
    model: str
    moisture_basis: float | None = None


_NO_READING = Look("invalid", "No reading")
_OUTLIER = Look("outlier", "Outlier")
_UNCONFIRMED = Look("outlier", "Not confirmed")
_MEASURED = Look("plain", "Measured")
_MAX_DECIMALS = 6


def readings(result: Result) -> list[Reading]:
    """No part of a doubtful result shows as a pass, even one whose own model had no doubt."""
    found = [
        *(_verdict(name, part) for name, part in result["authenticity"].items()),
        *(_measurement(name, part) for name, part in result["values"].items()),
    ]
    if result["status"] == "ok":
        return found
    return [r._replace(look=_UNCONFIRMED) if r.look.tone == "pass" else r for r in found]


def overall(result: Result) -> Look:
    """The worst that can be said of a result, with all the reasons for it."""
    looks = [reading.look for reading in readings(result)]
    why = (*(why for look in looks for why in look.why), *map(sentence, result["reasons"]))
    if result["status"] == "invalid":
        return _NO_READING._replace(why=why or ("The scan was unusable. Scan again.",))
    if result["status"] == "outlier":
        looks.insert(0, _OUTLIER)
        why = ("The values are not reliable: scan again, or ask the lab.", *why)
    if result.get("kind") == "check":
        looks.append(Look("plain", "Check cell"))
    ranked = ("fail", "invalid", "outlier", "inconclusive", "pass", "plain")
    worst = min(reversed(looks), key=lambda look: ranked.index(look.tone), default=_MEASURED)
    return (_OUTLIER if worst is _UNCONFIRMED else worst)._replace(why=why)


def bounds_of(limit: Bounds) -> dict[str, float]:
    ends = {"min": limit.get("min"), "max": limit.get("max")}
    return {end: bound for end, bound in ends.items() if bound is not None}


def title(name: str) -> str:
    spaced = name.replace("_", " ")
    return sentence(spaced).removesuffix(".") if spaced.islower() else spaced


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith(".") else ".")


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def local_time(text: str) -> str:
    """In the hub's time zone, which is also that of the search's days."""
    try:
        return parse_time(text).astimezone().strftime("%Y-%m-%d %H:%M:%S")
    except (ValueError, OverflowError, OSError):
        return text


def _verdict(name: str, part: Verdict) -> Reading:
    look, score = _NO_READING, part["score"]
    if part["verdict"] == "genuine":
        look = Look("pass", "Genuine")
    elif part["verdict"] == "suspect" and score is not None and score <= 1:
        # The station withheld the pass for a fault of its own, which says nothing of the sample.
        look = _UNCONFIRMED
    elif part["verdict"] == "suspect":
        look = Look("fail", "Suspect", (f"The sample does not match genuine {name}.",))
    shown = "–" if score is None else _digits(score, _enough_decimals(2, [score], [1.0]))
    return Reading(name, shown, "score", "", "genuine up to 1", look, part["model"])


def _measurement(name: str, part: Measurement) -> Reading:
    value, low, high, unit = part["value"], part["low"], part["high"], part["unit"] or ""
    limit = part.get("limit")
    rule = _rule(limit, unit) if limit else ""
    if part["status"] == "invalid" or value is None or low is None or high is None:
        return Reading(title(name), "–", "", "", rule, _NO_READING, part["model"])
    bounds = list(bounds_of(limit).values()) if limit else []
    # Two digits of the interval's width, and the one decimal that is customary for percentages.
    width = min(max(high - low, 1e-4), 1e3)
    decimals = max(int(abs(value) < 200 and width < 50), 1 - math.floor(math.log10(width)))
    decimals = _enough_decimals(decimals, [value, low, high], bounds)
    interval = f"{_digits(low, decimals)} to {_digits(high, decimals)}"
    look = _MEASURED
    if part["status"] == "outlier":
        look = _OUTLIER
    elif limit and limit["outcome"] == "pass":
        look = Look("pass", "Pass")
    elif limit and limit["outcome"] == "fail":
        look = Look("fail", "Fail", (f"{title(name)} must be {rule}.",))
    elif limit:
        why = f"{title(name)} could be on either side of its limit ({rule})."
        look = Look("inconclusive", "Inconclusive", (why,))
    shown, basis = _digits(value, decimals), part.get("moisture_basis")
    return Reading(title(name), shown, unit, interval, rule, look, part["model"], basis)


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
