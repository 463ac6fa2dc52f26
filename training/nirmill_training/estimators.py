"""The public estimators, made known to skl2onnx."""

from nirmill_training.authenticity.detectors import DDSIMCA, KNNDD, SVDD, Gauss
from nirmill_training.export.converters import register
from nirmill_training.gaussian_process.blend import GaussianProcessBlend
from nirmill_training.network import Network
from nirmill_training.pls.estimators import PLS, SynergyIntervalPLS
from nirmill_training.preprocessing import MSC, SNV, Detrend, RangeCut, SavitzkyGolay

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
