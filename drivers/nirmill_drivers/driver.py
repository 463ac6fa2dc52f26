"""What the station asks of a source of scans."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

from nirmill_drivers.arrays import Floats
from nirmill_drivers.spectra import AxisUnit, Quantity

Subject = Literal["sample", "white", "dark"]


@dataclass(frozen=True)
class Context:
    """What the station lends a driver.

    Attributes
    ----------
    base_dir : the folder that relative paths in the options start from
    is_taken : whether the journal already holds the reading with this ``key``
    usual_quantity, usual_unit : how the models' training files were written; for files that
        do not say
    needed_nm : the first and last wavelength that any of the models needs
    """

    base_dir: Path = Path()
    is_taken: Callable[[str], bool] = lambda key: False
    usual_quantity: Quantity | None = None
    usual_unit: AxisUnit | None = None
    needed_nm: tuple[float, float] | None = None


class Span(NamedTuple):
    """Something happened between these times of `time.monotonic`. ``earliest`` may be -inf."""

    earliest: float
    latest: float


class Look(NamedTuple):
    """What a driver saw at the `time.monotonic` ``at``. ``trouble`` becomes a standing alarm."""

    at: float
    has_scans: bool
    trouble: str | None = None


@dataclass(frozen=True, eq=False)
class Identity:
    """The instrument behind an open driver.

    Attributes
    ----------
    serial : None where the source cannot tell
    wavelengths_nm : ascending; None where each reading brings its own
    settings : everything that invalidates the references when it changes
    references : those needed to turn counts into absorbance; none for finished absorbance
    """

    serial: str | None
    wavelengths_nm: Floats | None = None
    settings: Mapping[str, str | int | float] = field(default_factory=dict)
    references: tuple[Subject, ...] = ()
    simulated: bool = False


@dataclass(frozen=True, eq=False)
class Reading:
    """One scan.

    Attributes
    ----------
    wavelengths_nm : ascending
    values : counts at unit gain where the identity asks for references, else absorbance
    sample : the id, where the source knows it
    serial : the instrument, where it can differ from scan to scan (files)
    simulated : set where only the reading can tell (files)
    key : stored in the same transaction as the result, for sources that must give it only once
    batch_key : stored likewise, with the last scan of a file, so that the file is not parsed again
    diagnostics : such as ``temperature_c`` and ``lamp_level``
    made, time : when a scan that was made elsewhere can have been made, and the best estimate
    aged_from : from when to count its age; by default, from the earliest time in ``made``
    product, tags, columns : what a file says of the scan; ``columns`` has all its other cells
    is_named : false if ``sample`` is made up for each scan, as from the name of its file
    is_last : false if later scans wait behind this one
    doubts : reasons that allow a value, but no pass
    """

    wavelengths_nm: Floats
    values: Floats
    sample: str | None = None
    serial: str | None = None
    simulated: bool = False
    saturated: bool = False
    key: str | None = None
    batch_key: str | None = None
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    made: Span | None = None
    aged_from: float | None = None
    time: datetime | None = None
    product: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)
    is_named: bool = True
    is_last: bool = True
    doubts: tuple[str, ...] = ()


class Driver(ABC):
    """A source of scans. It knows nothing of models or MQTT, and one thread calls it.

    The constructor checks the ``[instrument]`` options and touches no hardware. Every other
    call returns or raises within ``timeout_s``: `InstrumentError` when the connection must be
    reopened, `InputError` when one item is unusable and the next call may go on.
    """

    #: Whether the scans are recordings, so that there is no window to watch or repack.
    recorded: ClassVar[bool] = False
    #: Whether another program makes the scans, so that the station must `look` for them.
    watches: ClassVar[bool] = False

    @abstractmethod
    def __init__(self, options: Mapping[str, Any], context: Context) -> None: ...

    @abstractmethod
    def open(self, timeout_s: float) -> Identity:
        """Connect. May be called again after `close`."""

    @abstractmethod
    def read(self, subject: Subject, timeout_s: float) -> Reading | None:
        """Take a fresh scan, or return None if the source has nothing new."""

    def look(self, timeout_s: float) -> Look:
        """Note which scans exist by now. Called often, and before each id or product is entered."""
        raise NotImplementedError

    def committed(self, reading: Reading) -> None:  # noqa: B027
        """Hear that the result of ``reading`` is safely in the journal."""

    def close(self) -> None:  # noqa: B027
        """Release the instrument with its lamp off. Never raises, also when not open."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
