"""The options of each operation on models, for Python, the commands and the pages alike."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta

from nirmill_agent.model.card import Card
from nirmill_drivers.formats import Hints
from nirmill_drivers.keywords import given_for, keyword, keyword_group

Names: TypeAlias = tuple[str, ...]
#: One setting for all targets, texts such as ``protein=12``, or a setting for each target.
PerTarget: TypeAlias = str | float | list[str] | dict[str, str | float] | None
Limits: TypeAlias = str | list[str] | dict[str, dict[Literal["min", "max"], float]] | None
Span: TypeAlias = str | tuple[float, float] | None
Count: TypeAlias = Annotated[int, Meta(ge=1)]
Folds: TypeAlias = Annotated[int, Meta(ge=3)] | None

STEPS = (
    "raw, snv, msc, detrend, integral, range:LOW-HIGH, and with [:WINDOW] smooth, d1, d2, wd1, wd2"
)
_LIST: Any = {"is_repeatable": True}
_STUDY: Any = {"is_for_studies": True}


@keyword_group
class Product:
    product: str | None = keyword(
        None, "Use only this product's scans.", "Product to take from the files", metavar="NAME"
    )


@keyword_group
class Harvest:
    harvest: str | int | None = keyword(
        None,
        "The harvest of the scans that name none.",
        "Harvest of the rows that name none",
        "2026",
        metavar="NAME",
    )


@keyword_group
class Instrument:
    instrument: str | None = keyword(
        None,
        "Use only this instrument's scans. A file that names none is taken to be from it.",
        metavar="SERIAL",
    )


@keyword_group
class Seeded:
    seed: Annotated[int, Meta(ge=0, le=2**31)] = keyword(0, "Seeds every shuffle and draw.")


@keyword_group
class Limited:
    limits: Limits = keyword(
        None,
        "A limit in the target's unit, such as durum:min=97 or moisture:max=14.",
        "Limits that loads must keep",
        "protein:min=11.5",
        metavar="TARGET:min=N",
        **_LIST,
    )


@keyword_group
class LabHints:
    """How to read the lab's file. The first three are `Hints`, with ``lab_`` before their names."""

    lab_id_column: str | None = keyword(
        None,
        "The lab file's column of sample ids.",
        "Lab's column of sample ids",
        "Sample",
        metavar="COL",
    )
    lab_sheet: str | None = keyword(
        None, "The one sheet of the lab's workbook.", "Sheet of the lab's workbook", metavar="NAME"
    )
    lab_encoding: str | None = keyword(
        None,
        "Of the lab file, if not that of the scans' files.",
        "Encoding of the lab's file",
        "cp1251",
        metavar="NAME",
    )
    lab_by_row: bool = keyword(
        False,
        "The lab's file has no ids, but one row for each scan, in the same order.",
        "The lab's rows are in the order of the scans, and have no ids",
    )


@keyword_group
class LabTerms:
    """How the lab reported its values."""

    lab_column: PerTarget = keyword(
        None,
        "The header that holds a target.",
        "Lab's headers",
        "protein=Eiweiß; ash=Asche",
        metavar="TARGET=HEADER",
        **_LIST,
    )
    lab_moisture: PerTarget = keyword(
        None,
        "The moisture that the lab's values refer to, to convert to the model's basis.",
        "Moisture that the lab's values refer to",
        "14, or a column",
        metavar="[TARGET=]COLUMN|PERCENT",
        **_LIST,
    )
    lab_date: str | None = keyword(
        None,
        "The lab file's date that must fit the scans' date.",
        "Lab's column of dates",
        "Received, or none",
        metavar="COLUMN|none",
    )
    rvu: bool = keyword(
        False, "The lab's viscosities are in RVU, not cP.", "The lab's viscosities are in RVU"
    )


@keyword_group
class SameBasis:
    same_basis: bool = keyword(
        False,
        "A bias that looks like another unit or moisture basis is real.",
        "The lab's unit and basis are right; the bias is real",
    )


@keyword_group
class Targets:
    targets: Names = keyword(
        (),
        "A lab value to predict.",
        "Values to predict",
        "protein, moisture",
        metavar="COLUMN",
        **_LIST,
    )
    unit: PerTarget = keyword(
        None,
        "The unit to report in, and that of values whose header has none.",
        "Units",
        "%, or protein=%",
        metavar="[TARGET=]UNIT",
        **_LIST,
    )
    moisture_basis: PerTarget = keyword(
        None,
        "The % moisture to report on: for every mass fraction, or for one target.",
        "Moisture basis to report on",
        "12, or protein=12; ash=0",
        metavar="[TARGET=]PERCENT",
        **_LIST,
    )
    pasting: bool = keyword(
        False, "Predict peak, trough, final and their differences.", "Predict a pasting curve"
    )


def _method(other: str = "", *of_studies: str, **more: Any) -> Any:
    choices, studies = ("auto", other, *of_studies), " docs/studies.md has more." * bool(of_studies)
    words = f"How to model.{studies}"
    return keyword("auto", words, "Method", metavar=f"auto|{other}", choices=choices, **more)


_COMPARE: Any = {
    "help": "Another method to validate beside it, for the report.",
    "metavar": "METHOD|all",
    **_LIST,
}


@keyword_group
class Search(Seeded):
    """What every kind of training takes. These and each kind's own go on the model's card."""

    method: str = _method()
    compare: Names = keyword((), **_COMPARE)
    preprocess: Names = keyword(
        (),
        f"Steps in order, such as snv,d2:15; give several recipes to search them. Steps: {STEPS}.",
        "Preprocessing",
        "snv,d1:15",
        metavar="RECIPE",
        **_LIST,
    )
    range: Span = keyword(
        None, "Use only these nm (or cm-1).", "Wavelengths to use", "950-1650", metavar="LOW-HIGH"
    )
    group: str | None = keyword(
        None,
        "Hold out whole groups, not only whole samples.",
        "Column of groups to hold out whole",
        "supplier",
        metavar="COLUMN",
    )


@keyword_group
class Folded:
    folds: Folds = keyword(None, "The number of outer validation folds.")


@keyword_group
class Named:
    name: str | None = keyword(
        None, "Of the answer in results. A command's default is the file's name.", metavar="NAME"
    )


@keyword_group
class Genuine:
    genuine: str | None = keyword(
        None,
        "The genuine rows; the others are fakes.",
        "Rows that are genuine",
        "brand=A",
        metavar="COLUMN=VALUE",
    )


@keyword_group
class Label:
    label: str | None = keyword(
        None,
        "The column that names each scan's class.",
        "Column of classes",
        "variety",
        metavar="COLUMN",
    )


@keyword_group
class Regression(Limited, Folded, Search):
    method: str = _method("pls", "ipls", "sipls", "ann", takes_estimators=True)
    compare: Names = keyword((), takes_estimators=True, **_COMPARE)
    tolerance: PerTarget = keyword(
        None,
        "How far from the lab a reading may be, if loads are to be paid by it.",
        "Tolerance for payment",
        "0.4, or protein=0.4",
        metavar="[TARGET=]N",
        **_LIST,
    )
    focus: Span = keyword(None, "Also report the errors for these lab values.", metavar="LOW-HIGH")
    intervals: Count = keyword(
        20, "How many intervals the methods ipls and sipls search.", **_STUDY
    )
    combine: Count = keyword(3, "How many of them sipls combines.", **_STUDY)


@keyword_group
class Authenticity(Named, Genuine, Search):
    method: str = _method("simca", "svdd", "knndd", "gauss")
    false_reject: Annotated[float, Meta(ge=0.001, le=0.5)] = keyword(
        0.05, "The share of genuine samples that may be called suspect."
    )
    components: int | str | None = keyword(
        None, "Principal components, or all channels. Not for auto.", metavar="N|all", **_STUDY
    )
    kennard_stone: Count | None = keyword(
        None, "Train on this many genuine samples, and test on all other rows.", **_STUDY
    )


@keyword_group
class Identity(Named, Label, Folded, Search):
    method: str = _method("plsda")


@keyword_group
class Selection(Seeded):
    count: Annotated[int, Meta(ge=0)] = keyword(
        20,
        "How many samples to choose to teach the model.",
        "Samples that teach most",
        short_flag="-n",
    )
    random: Annotated[int, Meta(ge=0)] = keyword(
        10, "How many to draw at random, to check it.", "Samples at random"
    )
    shared: Count | None = keyword(
        None, "Instead, choose this many to scan on several instruments.", metavar="N"
    )


@keyword_group
class Adjustment:
    slope: bool = keyword(
        False, "Correct the slope as freely as the bias.", "Correct the slope freely"
    )
    bias: PerTarget = keyword(
        None, "In place of scans: what to add to every reading.", metavar="TARGET=N", **_LIST
    )
    why: str | None = keyword(None, "The reason for that bias, for the record.", metavar="TEXT")


@keyword_group
class Suspected:
    correct: Names = keyword(
        (),
        "An instrument to bring to the others, such as one that was repaired.",
        "Instruments that were repaired",
        "SN-0412",
        metavar="SERIAL",
        **_LIST,
    )


@keyword_group
class Exploration:
    preprocess: Names = keyword(
        (),
        f"Steps in order, such as snv,d2:15; by default snv. Steps: {STEPS}.",
        "Preprocessing",
        "snv,d1:15",
        metavar="RECIPE",
        **_LIST,
    )
    colour: str | None = keyword(None, "The column to colour by at first.", metavar="COLUMN")
    components: Annotated[int, Meta(ge=1, le=50)] = keyword(
        5, "How many principal components to keep."
    )
    range: Span = keyword(None, "Use only these nm (or cm-1).", metavar="LOW-HIGH")
    targets: Names = keyword(
        (),
        "A value to take from the lab's file; by default, every column of numbers.",
        metavar="COLUMN",
        **_LIST,
    )


@keyword_group
class Prediction(Limited):
    by_sample: bool = keyword(
        False, "Join the scans of each sample into one lot, as a station does."
    )


LAB = (LabTerms, SameBasis, LabHints)
#: By the kind of model.
SETTINGS: dict[str, type[Search]] = {
    "regression": Regression,
    "authenticity": Authenticity,
    "identity": Identity,
}
TRAIN = (Targets, Regression, Harvest, Instrument, Product, *LAB, Hints)
TRAIN_AUTHENTICITY = (Authenticity, Instrument, Product, Hints)
TRAIN_IDENTITY = (Identity, Instrument, Product, Hints)
PREDICT = (Prediction, Harvest, Instrument, Hints)
SELECT = (Selection, Harvest, Instrument, Product, Hints)
VALIDATE = (Genuine, Label, Harvest, Instrument, Product, *LAB, Hints)
ADJUST = (Adjustment, Harvest, Instrument, Product, *LAB, Hints)
TRANSFER = (Instrument, Product, *LAB, Hints)
RING_TEST = (Suspected, Product, Hints)
EXPLORE = (Exploration, Harvest, Instrument, Product, LabTerms, LabHints, Hints)


def trained_with(card: Card) -> dict[str, Any]:
    """Return the options that would train such a model again."""
    if "options" in card:
        return dict(card["options"])
    # Earlier releases kept these in their places on the card.
    own: Mapping[str, Any] = card.get("authenticity") or card.get("identity") or {}
    axis = card["wavelengths_nm"]
    known = {**own, "false_reject": own.get("false_reject_rate"), "method": card["method"]}
    return given_for(SETTINGS[card["kind"]], known) | {"range": (axis[0] - 0.5, axis[-1] + 0.5)}
