"""The workstation: estimators, validation, export and reports.

The estimators follow scikit-learn, and skl2onnx converts them, alone or in a pipeline.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nirmill_training.public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # On use, so that a missing extra is named, and worker processes skip skl2onnx.
    if name[0].isupper() or name == "__all__":
        return getattr(import_module("nirmill_training.public"), name)
    raise AttributeError(name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__getattr__("__all__")})
