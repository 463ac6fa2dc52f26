"""Builds each harvest's slot from what the groups of lab samples have taught."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nirmill_agent.model.card import OTHER_HARVESTS
from nirmill_agent.model.harvest import SAMPLES_TO_CHECK
from nirmill_agent.model.prediction import NORMAL_REACH
from nirmill_training.estimators.quadratic import Quadratic
from nirmill_training.maintenance.adjustment.groups import COMMON, Group, Lesson
from nirmill_training.maintenance.adjustment.lab_checks import Unadjusted
from nirmill_training.model_file.harvest_stage import HarvestStage, Slot

# A typo or two among the ten must not undo a check.
_LEAST_KEPT = 8


@dataclass(frozen=True)
class Adjusted:
    """``harvests`` has the harvest of each lab sample."""

    base: Unadjusted
    groups: Mapping[str, Group]
    harvests: NDArray[np.str_]

    @property
    def named(self) -> list[str]:
        """The harvests that the model or its lab samples name."""
        return sorted({*self.base.stage.slot_of, *self.harvests.tolist()} - {OTHER_HARVESTS})

    def is_checked(self, harvest: str, column: int) -> bool:
        if harvest in self.base.harvests[column]:
            return True
        group = self.groups.get(harvest, self.groups.get(COMMON))
        if group is None or (lesson := group.lessons.get(column)) is None:
            return False
        given, kept = (np.sum(self.harvests[it] == harvest) for it in (lesson.rows, lesson.kept))
        return bool(given >= SAMPLES_TO_CHECK and kept >= _LEAST_KEPT)

    def stage(self) -> HarvestStage:
        slots, slot_of = list(self.base.stage.slots), {}
        places: dict[object, int] = {}
        for harvest in (OTHER_HARVESTS, *self.named):
            before, groups = self.base.stage.slot(harvest), self._groups_for(harvest)
            if not groups:
                slot_of[harvest] = slots.index(before)
                continue
            checked = [self.is_checked(harvest, it) for it in range(len(before.squared_widths))]
            key = (before, *groups, *checked, groups[0].name in (harvest, COMMON))
            if key not in places:
                places[key] = len(slots)
                slots.append(self._slot(harvest, before, groups, checked))
            slot_of[harvest] = places[key]
        return HarvestStage(slots, slot_of)

    def _groups_for(self, harvest: str) -> list[Group]:
        """Return the groups whose lessons apply to a harvest, the most fitting first.

        A harvest that nothing is known of follows the latest group. Its grain may be the same under
        another name, as after New Year, and a drifted instrument stays drifted.
        """
        common = [self.groups[COMMON]] if COMMON in self.groups else []
        if self.base.knows(harvest):
            return common
        latest = sorted(self.groups.values(), key=self._newness, reverse=True)
        if harvest != OTHER_HARVESTS and harvest in self.groups:
            return [self.groups[harvest], *(it for it in latest if it.name != harvest)]
        return common if common and harvest in self.harvests else latest

    def _newness(self, group: Group) -> tuple[str, bool]:
        return sorted(self.harvests[group.rows].tolist())[
            len(group.rows) // 2
        ], group.name != COMMON

    def _slot(self, harvest: str, before: Slot, groups: list[Group], checked: list[bool]) -> Slot:
        correction, widths = before.correction.copy(), list(before.squared_widths)
        for column in range(len(widths)):
            group = next((it for it in groups if column in it.lessons), None)
            if group is None:
                continue
            lesson = group.lessons[column]
            # The differences that follow the fitted targets are derived from the corrected values.
            if column < correction.shape[1]:
                correction[:, column] += lesson.learnt.correction
            if checked[column]:
                widths[column] = lesson.learnt.squared_width
            else:
                is_borrowed = group.name not in (harvest, COMMON)
                widths[column] = _unchecked_width(widths[column], lesson, is_borrowed)
        corrected = replace(before, correction=correction, squared_widths=widths)
        return groups[0].taught.applied_to(corrected)


def _unchecked_width(before: Quadratic, lesson: Lesson, is_borrowed: bool) -> Quadratic:
    """Another harvest's correction may be wrong for this one by all of its size."""
    width = before * max(1.0, lesson.learnt.noise_growth)
    if is_borrowed:
        width += Quadratic.along(lesson.learnt.correction, NORMAL_REACH**2)
    return width
