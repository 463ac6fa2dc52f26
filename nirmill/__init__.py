"""Near-infrared quality control for mills.

Each function does what the command of the same name does, and takes its options as keywords.
The functions return objects, print nothing, and raise `NirmillError`.

Examples
--------
>>> import nirmill
>>> model = nirmill.train("scans.csv", targets=["protein"])
>>> model.save("protein.onnx")
>>> nirmill.load("protein.onnx").predict("new.csv")
"""

from typing import TYPE_CHECKING, Any

from nirmill_drivers import plugins as _plugins
from nirmill_drivers.errors import NirmillError as NirmillError

if TYPE_CHECKING:
    from nirmill.api.correction import adjust as adjust
    from nirmill.api.correction import ring_test as ring_test
    from nirmill.api.correction import transfer as transfer
    from nirmill.api.exploration import explore as explore
    from nirmill.api.inputs import read as read
    from nirmill.api.models import Model as Model
    from nirmill.api.models import load as load
    from nirmill.api.selection import select as select
    from nirmill.api.training import train as train
    from nirmill.api.training import train_authenticity as train_authenticity
    from nirmill.api.training import train_identity as train_identity
    from nirmill.api.validation import validate as validate
    from nirmill_drivers.spectra import Spectra as Spectra

# Each name is imported on first use: a station runs from this package too, and must stay small.
_MODULES = {
    "Model": "nirmill.api.models",
    "Spectra": "nirmill_drivers.spectra",
    "adjust": "nirmill.api.correction",
    "explore": "nirmill.api.exploration",
    "load": "nirmill.api.models",
    "read": "nirmill.api.inputs",
    "ring_test": "nirmill.api.correction",
    "select": "nirmill.api.selection",
    "train": "nirmill.api.training",
    "train_authenticity": "nirmill.api.training",
    "train_identity": "nirmill.api.training",
    "transfer": "nirmill.api.correction",
    "validate": "nirmill.api.validation",
}

if not TYPE_CHECKING:
    __all__ = ["NirmillError", *_MODULES]

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'nirmill' has no attribute '{name}'")
        return _plugins.load(f"{_MODULES[name]}:{name}", "training")

    def __dir__() -> list[str]:
        return sorted(__all__)
