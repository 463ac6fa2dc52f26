"""The public estimators, made known to skl2onnx."""

from nirmill_training.estimators.converters import register
from nirmill_training.estimators.gaussian_process.blend import GaussianProcessBlend
from nirmill_training.estimators.network import Network
from nirmill_training.estimators.one_class import DDSIMCA, KNNDD, SVDD, Gauss
from nirmill_training.estimators.pls import PLS, SynergyIntervalPLS
from nirmill_training.estimators.preprocessing import MSC, SNV, Detrend, RangeCut, SavitzkyGolay

__all__ = [
    "DDSIMCA",
    "KNNDD",
    "MSC",
    "PLS",
    "SNV",
    "SVDD",
    "Detrend",
    "Gauss",
    "GaussianProcessBlend",
    "Network",
    "RangeCut",
    "SavitzkyGolay",
    "SynergyIntervalPLS",
]

register(*(globals()[name] for name in __all__))
