"""The calibration methods. A new one is a `Method` in a file of its own, and an entry here."""

from nirmill_training.tasks.regression.methods.ann import NeuralNetwork
from nirmill_training.tasks.regression.methods.auto import Auto
from nirmill_training.tasks.regression.methods.base import Choice, Method
from nirmill_training.tasks.regression.methods.own import Own
from nirmill_training.tasks.regression.methods.pls import FullPLS, IntervalPLS, SynergyPLS

METHODS: dict[str, type[Method]] = {
    method.name: method for method in (Auto, FullPLS, IntervalPLS, SynergyPLS, NeuralNetwork)
}

__all__ = ["METHODS", "Choice", "FullPLS", "Method", "Own"]
