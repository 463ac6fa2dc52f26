"""The default method: a blend of Gaussian processes."""

import numpy as np

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.estimators.gaussian_process.blend import GaussianProcessBlend, default_members
from nirmill_training.estimators.gaussian_process.member import Member
from nirmill_training.estimators.gaussian_process.views import View
from nirmill_training.estimators.recipes import Recipe
from nirmill_training.tasks.regression.methods.base import Choice, Method


class Auto(Method):
    name = "auto"
    title = "Blend of Gaussian processes"

    def fit(
        self, absorbance: Floats, lab: Floats, groups: Indices, repeats: Indices
    ) -> list[Choice]:
        axis = self.wavelengths_nm
        members = [
            Member((text,), n_intervals) for text in self.preprocess for n_intervals in (1, 8, 20)
        ] or default_members(len(axis))
        choices = []
        views: dict[str, View] = {}
        for values in lab.T:
            blend = GaussianProcessBlend(members, axis, self.seed).fit(
                absorbance, values, groups, repeats, views
            )
            leading = members[int(np.argmax(blend.weights_))]
            described = [
                {"preprocess": member.recipes, "intervals": member.n_intervals, "share": share}
                for member, share in zip(members, blend.weights_.round(3).tolist(), strict=True)
            ]
            recipe = Recipe.parse(leading.recipes[-1], axis)
            choices.append(Choice(blend, recipe, {"members": described}))
        return choices
