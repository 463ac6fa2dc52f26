"""The lab checks on a model's card, and which of them covers a scan."""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import NamedTuple

from nirmill_agent.model.card import OTHER_HARVESTS, Card, Check
from nirmill_agent.model.harvest import When, today, year_in
from nirmill_drivers.problems import Problem

#: A check takes this many samples with a lab value.
SAMPLES_TO_CHECK = 10
CHECK_LASTS = timedelta(days=120)


class Cover(NamedTuple):
    """
    Attributes
    ----------
    harvest : the one whose correction the scan gets, or `OTHER_HARVESTS`
    checked : the targets that get the narrow interval
    ended : why the check of each other target of that harvest holds no longer
    """

    harvest: str
    checked: Sequence[str]
    ended: Mapping[str, str]


def checks_of(card: Card) -> dict[str, Check]:
    """Return them by harvest, the latest last. Release 0.2.0 kept one day for all, and no dates."""
    if "checks" in card or "harvest_slots" not in card:
        return card.get("checks", {})
    from_lab = (it for it in card["provenance"] if it.get("against") != "the old instrument")
    is_from_training = all(it["samples"] < SAMPLES_TO_CHECK for it in from_lab)
    return {
        harvest: Check(
            days={
                n: card["checked"] for n, it in card["targets"].items() if harvest in it["harvests"]
            },
            first_scanned=None,
            is_named_by_date=False,
            is_from_training=is_from_training,
        )
        for harvest in card["harvest_slots"]["slot_of"]
        if harvest != OTHER_HARVESTS
    }


def check_from(
    whens: Sequence[When], days: Mapping[str, Sequence[date]], is_from_training: bool
) -> Check:
    """``days`` has, for each target that is checked, the day of each sample with its value."""
    dated = [when.day for when in whens if when.day]
    return Check(
        # A check lasts while ten of its samples are fresh, so one new sample cannot renew it.
        days={name: str(sorted(each)[-SAMPLES_TO_CHECK:][0]) for name, each in days.items()},
        first_scanned=str(min(dated)) if len(dated) == len(whens) else None,
        is_named_by_date=all(it.day and it.name == str(it.day.year) for it in whens),
        is_from_training=is_from_training,
    )


def harvests_checked_by(whens: Sequence[When]) -> list[str]:
    """Name the harvest that each sample would check; nothing if it has neither name nor date.

    Samples with only a date go by its year, but New Year does not part the newest of them.
    """
    newest = max((it.day for it in whens if it.day and not it.harvest), default=date.min)
    return [
        it.harvest
        or (str((newest if newest - it.day <= CHECK_LASTS else it.day).year) if it.day else "")
        for it in whens
    ]


def cover_of(checks: Mapping[str, Check], when: When) -> Cover:
    """Of the checks that fit a scan, take the latest whose samples were scanned before it."""
    # Only a name with a year in it places an undated scan. Any other is taken to be of today.
    day = when.day or (None if year_in(when.harvest) else today())
    names = [name for name, it in checks.items() if _fits(name, it, when, day)]
    if not names:
        return Cover(OTHER_HARVESTS, (), {})
    begun = [name for name in names if (checks[name]["first_scanned"] or "") <= str(day)]
    harvest = (begun or names)[-1]
    ends = {name: _end(it, when, day) for name, it in checks[harvest]["days"].items()}
    ended = {name: why for name, why in ends.items() if why}
    return Cover(harvest, [name for name in ends if name not in ended], ended)


def covers_of(checks: Mapping[str, Check], whens: Sequence[When]) -> list[Cover]:
    """Most scans of a table share their harvest and day, so each of those is placed once."""
    known = {when: cover_of(checks, when) for when in set(whens)}
    return [known[when] for when in whens]


def cover_today(checks: Mapping[str, Check]) -> Cover:
    """Return the cover of a scan made now, which may be of any harvest that was scanned lately."""
    dated = [When(name, today()) for name, it in [*checks.items()][::-1] if it["first_scanned"]]
    covers = [cover_of(checks, when) for when in (*dated, When())]
    return next((it for it in covers if it.checked), covers[-1])


def last_checked(card: Card) -> str | None:
    """Return the day by which every target had last been set against the lab, if that is known.

    The day on which a table without dates was trained on says nothing of it.
    """
    real = [
        it for it in checks_of(card).values() if it["first_scanned"] or not it["is_from_training"]
    ]
    days = (max((it["days"].get(name, "") for it in real), default="") for name in card["targets"])
    return min(days, default="") or None


def _fits(name: str, check: Check, when: When, day: date | None) -> bool:
    """Whether a scan is of the harvest that a check is for, even if that check has ended."""
    first = check["first_scanned"]
    if day and first and date.fromisoformat(first) - day > CHECK_LASTS:
        return False
    if name == when.name or when.harvest or not day:
        return name == when.name
    is_fresh = any(day - date.fromisoformat(it) <= CHECK_LASTS for it in check["days"].values())
    return name == str(day.year) or (check["is_named_by_date"] and is_fresh)


def _end(checked: str, when: When, day: date | None) -> str | None:
    """Say why the check of the day ``checked`` does not hold for a scan; None if it does."""
    if day and day - date.fromisoformat(checked) > CHECK_LASTS:
        return Problem(
            "check_too_old",
            "its check of {checked} is more than {days} days old",
            checked=checked,
            days=CHECK_LASTS.days,
        )
    if when.harvest_start and checked < str(when.harvest_start):
        return Problem(
            "check_before_harvest",
            "its check of {checked} is from before the harvest began on {harvest_start}",
            checked=checked,
            harvest_start=when.harvest_start,
        )
    return Problem("scans_drift", "recent scans drift") if when.is_drifting else None
