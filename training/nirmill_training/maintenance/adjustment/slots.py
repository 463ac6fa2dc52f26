"""Builds each harvest's check and slot from what the groups of lab samples have taught."""

from collections.abc import Sequence
from dataclasses import replace

from nirmill_agent.model.card import OTHER_HARVESTS, Check
from nirmill_agent.model.prediction import NORMAL_REACH
from nirmill_drivers.arrays import Indices
from nirmill_training.estimators.quadratic import Quadratic
from nirmill_training.maintenance.adjustment.groups import Group
from nirmill_training.maintenance.adjustment.memory import Unadjusted
from nirmill_training.model_file.harvest_stage import HarvestStage, Slot


def adjusted(
    base: Unadjusted, groups: Sequence[Group], targets: Sequence[str]
) -> tuple[HarvestStage, dict[str, Check], dict[str, Indices]]:
    """Also return the lab samples behind each harvest's correction. ``groups`` has the latest last.

    A harvest that nothing is known of follows the latest group. Its grain may be the same under
    another name, as after New Year, and a drifted instrument stays drifted.
    """
    latest, drift = list(reversed(groups)), [it for it in groups if it.is_drift]
    unchecked, checks = base.stage.slot(OTHER_HARVESTS), dict(base.checks)
    lessons = {name: (base.stage.slot(name), drift) for name in checks}
    for group in groups:
        for name, check in group.checks.items():
            if group.is_drift and name in base.checks:
                checks[name] = _renewed(checks[name], check)
            else:
                # Taken out first, so that the latest check stands last.
                checks.pop(name, None)
                checks[name], lessons[name] = check, (unchecked, [group, *latest])
    lessons[OTHER_HARVESTS] = unchecked, latest
    slots, slot_of, places = list(base.stage.slots), {}, dict[object, int]()
    for name, (before, teachers) in lessons.items():
        checked = tuple(name in checks and it in checks[name]["days"] for it in targets)
        own = teachers[0] if teachers and name != OTHER_HARVESTS else None
        if not teachers:
            slot_of[name] = slots.index(before)
        elif (key := (before, own, checked)) in places:
            slot_of[name] = places[key]
        else:
            slot_of[name] = places[key] = len(slots)
            slots.append(_slot(before, teachers, own, checked))
    taught_by = {name: teachers[0].rows for name, (_, teachers) in lessons.items() if teachers}
    return HarvestStage(slots, slot_of), checks, taught_by


def _renewed(check: Check, later: Check) -> Check:
    days = check["days"] | {
        name: max(day, check["days"].get(name, "")) for name, day in later["days"].items()
    }
    return check | {
        "days": days,
        "is_from_training": check["is_from_training"] and not later["days"],
    }


def _slot(
    before: Slot, teachers: Sequence[Group], own: Group | None, checked: Sequence[bool]
) -> Slot:
    """Each target takes its lesson from the first of the ``teachers`` that has one."""
    correction, widths = before.correction.copy(), list(before.squared_widths)
    for column, is_checked in enumerate(checked):
        if (group := next((it for it in teachers if column in it.lessons), None)) is None:
            continue
        learnt = group.lessons[column]
        # The differences that follow the fitted targets are derived from the corrected values.
        if column < correction.shape[1]:
            correction[:, column] += learnt.correction
        widths[column] = (
            learnt.squared_width if is_checked else widths[column] * max(1.0, learnt.noise_growth)
        )
        if group is not own and not group.is_drift:
            # Another harvest's correction may be wrong for this one by all of its size.
            widths[column] += Quadratic.along(learnt.correction, NORMAL_REACH**2)
    return teachers[0].taught.applied_to(
        replace(before, correction=correction, squared_widths=widths)
    )
