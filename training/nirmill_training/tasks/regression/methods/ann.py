"""The network, with its recipe and weight decay chosen by cross-validation."""

import numpy as np

from nirmill_drivers.arrays import Floats, Indices, Split
from nirmill_training.estimators.network import Network
from nirmill_training.estimators.recipes import Recipe
from nirmill_training.tasks.regression.methods.base import Choice, Method
from nirmill_training.tasks.regression.methods.pls import INNER_FOLDS, recipe_rmsecv
from nirmill_training.validation.folds import grouped_folds

_DECAYS = (1.0, 0.1, 0.01, 0.001)
_TUNING_FOLDS = 4


class NeuralNetwork(Method):
    name = "ann"
    title = "Neural network"

    def fit(
        self, absorbance: Floats, lab: Floats, groups: Indices, repeats: Indices
    ) -> list[Choice]:
        recipes = self.recipes
        # PLS ranks the recipes in a hundredth of the time that networks would take.
        splits = grouped_folds(groups, INNER_FOLDS, self.seed)
        errors = [recipe_rmsecv(each, absorbance, lab, splits).min(axis=(0, 2)) for each in recipes]
        splits = grouped_folds(groups, _TUNING_FOLDS, self.seed)
        return [
            self._fit_one(recipes[best], absorbance, values, splits)
            for best, values in zip(np.argmin(errors, axis=0), lab.T, strict=True)
        ]

    def _fit_one(
        self, recipe: Recipe, absorbance: Floats, values: Floats, splits: list[Split]
    ) -> Choice:
        errors = np.zeros(len(_DECAYS))
        for train, test in splits:
            spectra = recipe.apply(absorbance, train)
            for index, decay in enumerate(_DECAYS):
                net = Network(alpha=decay, n_starts=1, max_iter=200, random_state=self.seed)
                predicted = net.fit(spectra[train], values[train]).predict(spectra[test])
                errors[index] += np.sum((predicted - values[test]) ** 2)
        net = Network(alpha=_DECAYS[errors.argmin()], random_state=self.seed)
        settings = {"preprocess": recipe.text, "weight_decay": net.alpha, "starts": net.n_starts}
        return Choice(recipe.pipeline(net).fit(absorbance, values), recipe, settings)
