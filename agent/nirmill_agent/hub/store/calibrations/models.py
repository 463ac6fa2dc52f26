"""Every model of a calibration, with where it came from and how it has fared."""

from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
import sqlalchemy as sa

from nirmill_agent.hub.store.calibrations import files
from nirmill_agent.hub.store.calibrations.jobs import Upload
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.database import Store, View, put
from nirmill_agent.hub.store.schema import models
from nirmill_agent.model import Card
from nirmill_agent.model.card import needs_name, passes_on
from nirmill_agent.model.rating import Contest
from nirmill_agent.model.runtime import kind_of
from nirmill_agent.protocol.wire import encode, timestamp

Origin = Literal["fetched", "uploaded", "adjusted", "trained", "ring tested"]
_Shape = TypeVar("_Shape")


class Target(msgspec.Struct):
    """A derived target is the difference of two others, and takes no lab values."""

    unit: str | None
    moisture_basis: float | None
    rmsecv: float = 0
    is_derived: bool = False
    fit_for: str | None = None

    @property
    def terms(self) -> str:
        basis = None if self.moisture_basis is None else f"at {self.moisture_basis:g}% moisture"
        return " ".join(filter(None, (self.unit, basis)))

    def header(self, name: str) -> str:
        """For a lab's sheet. The model's unit is assumed there, but a basis must be stated."""
        return name if self.moisture_basis is None else f"{name} ({self.moisture_basis:g}% mb)"


class Recipe(msgspec.Struct):
    """The uploads that a model, or its ancestor, was trained on, and how they were read."""

    scans: list[Upload]
    lab: Upload | None
    answers: dict[str, str]


class Facts(msgspec.Struct):
    """``digest`` and ``report`` name stored files. ``parent`` is the model that it succeeds."""

    digest: str
    origin: Origin
    by: str
    kind: str
    method: str
    outputs: list[str]
    targets: dict[str, Target]
    samples: int
    harvests: list[str] | None
    checked: str | None
    simulated: bool
    parent: str | None = None
    job: int | None = None
    report: str | None = None
    recipe: Recipe | None = None
    classes: list[str] = []
    #: For a first model, by target: the error from half of its samples, over that from all.
    with_half: dict[str, float] = {}
    #: The instruments that it is for, if it names any; and whether each scan must name one.
    instruments: list[str] = []
    needs_name: bool = False
    #: The models that it was made from, and whose corrections it keeps.
    forebears: list[str] = []

    def passes_on(self, instrument: str | None) -> bool:
        return passes_on(instrument, self.instruments, self.needs_name)

    def implied_agreement(self, active: str | None) -> list[str]:
        """A station need not ask before it gives up its own model for one made from it."""
        return ["replace_own"] * (active in self.forebears)

    @property
    def fitted(self) -> dict[str, Target]:
        return {name: target for name, target in self.targets.items() if not target.is_derived}


class Approval(msgspec.Struct):
    """A manager's newest decision on a model, which may be to reject it."""

    time: str
    by: str
    is_rejection: bool = False


class Chart(msgspec.Struct):
    """One target on samples that the model has not seen. ``errors`` are NIR minus lab.

    ``left_out`` is the number of them that are typos, and count in no figure.
    """

    target: str
    advice: str
    why: str
    expected: float
    rmsep: float
    bias: float
    sep: float
    samples: list[str]
    errors: list[float]
    alarms: dict[int, str]
    left_out: int = 0


class Review(msgspec.Struct):
    """``remark`` says why there are no charts."""

    time: str
    charts: list[Chart] = []
    remark: str = ""
    report: str | None = None


class Comparison(msgspec.Struct):
    """With the model ``against``, on samples that neither has seen; or else a ``remark``."""

    time: str
    against: str
    contests: list[Contest] = []
    remark: str = ""


class Record(NamedTuple):
    id: str
    made: str
    facts: Facts
    approval: Approval | None
    comparison: Comparison | None

    @property
    def is_approved(self) -> bool:
        return self.approval is not None and not self.approval.is_rejection


def add(connection: sa.Connection, place: Place, model_id: str, facts: Facts) -> None:
    """A model that is known already keeps its first record."""
    row = {"site": place.site, "place": place.key, "id": model_id, "made": timestamp()}
    put(connection, models, [row | {"facts": encode(facts).decode()}], replace=False)


def note(
    connection: sa.Connection, place: Place, model_id: str, news: Approval | Review | Comparison
) -> None:
    """Replace the model's approval, review or comparison."""
    query = models.update().filter_by(site=place.site, place=place.key, id=model_id)
    connection.execute(query, {type(news).__name__.lower(): encode(news).decode()})


def newest(view: View, place: Place, **equal: str) -> list[Record]:
    query = _select(view, place, *Record._fields).filter_by(**equal).order_by(models.c.made.desc())
    return [
        Record(
            row.id,
            row.made,
            msgspec.json.decode(row.facts, type=Facts),
            _decoded(row.approval, Approval),
            _decoded(row.comparison, Comparison),
        )
        for row in view.connection.execute(query)
    ]


def load(view: View, place: Place, model_id: str | None) -> Record | None:
    return next(iter(newest(view, place, id=model_id)), None) if model_id else None


def review_of(view: View, place: Place, model_id: str) -> Review | None:
    return _decoded(
        view.connection.scalar(_select(view, place, "review").filter_by(id=model_id)), Review
    )


def _select(view: View, place: Place, *columns: str) -> sa.Select[*tuple[Any, ...]]:
    query = sa.select(*models.c[columns]).filter_by(site=place.site, place=place.key)
    return query.where(view.shows(models.c.site))


def _decoded(text: str | None, shape: type[_Shape]) -> _Shape | None:
    return msgspec.json.decode(text, type=shape) if text else None


def facts_of(store: Store, content: bytes, card: Card, origin: Origin, by: str) -> Facts:
    """Store the file, and return what its record is to say."""
    kind = kind_of(card)
    targets = {
        name: Target(
            it["unit"],
            it["moisture_basis"],
            it["rmsecv"],
            bool(it["settings"].get("difference")),
            it["validation"]["fit_for"] if "checks" in card else None,
        )
        for name, it in card["targets"].items()
    }
    return Facts(
        digest=files.keep(store, content),
        origin=origin,
        by=by,
        kind=card["kind"],
        method=card["method"],
        outputs=kind.outputs,
        targets=targets,
        samples=card["training"]["samples"],
        harvests=card.get("harvests"),
        checked=card.get("checked"),
        simulated=card["simulated"],
        classes=list(kind.classes),
        instruments=card["instrument"],
        needs_name=needs_name(card),
        forebears=[it["from_model"] for it in card["provenance"] if "from_model" in it],
    )
