"""Events: alarms, corrections and other happenings."""

from typing import Any, Literal, NotRequired

from nirmill_agent.protocol.wire import Name, Origin, Place, Seq, Time
from nirmill_drivers.problems import StatedProblem

#: The code of the notice that gives a product's new version.
DEFINITION = "definition"


class Correction(Place):
    """A new sample id for the result at this place. The highest revision holds.

    "lot" is the key of the lot that it is in since.
    """

    revision: Seq
    old_sample: str | None
    sample: str
    by: str
    why: str
    lot: NotRequired[Name]


class Event(Origin):
    """Something that happened. Events count from 1 in each journal, apart from the results.

    "number" is null if the disk was too full to record the event.
    """

    journal: Name
    number: Seq | None
    time: Time
    replayed: bool
    kind: Literal["alarm", "cleared", "correction", "reference", "check", "model", "notice"]
    code: str
    message: str
    problem: NotRequired[StatedProblem]
    data: dict[str, Any]
    correction: NotRequired[Correction]
