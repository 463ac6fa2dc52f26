"""Trains a model of each kind."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any, TypeAlias

from joblib.parallel import get_active_backend, parallel_config
from msgspec import Meta
from threadpoolctl import threadpool_limits

from nirmill.api.calls import Seed, as_list, public
from nirmill.api.inputs import Data, Sheet, hints_of, read_parts
from nirmill.api.lab import LabHints, lab_source
from nirmill.api.models import Model
from nirmill.api.prediction import Limits, limit_texts
from nirmill_agent.results.limits import parse_limits
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Hints, join
from nirmill_drivers.plugins import load
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.lab.source import LabSource, PerTarget
from nirmill_training.data.targets import make_targets, target_names
from nirmill_training.estimators.recipes import parse_range
from nirmill_training.tasks.authenticity.task import AuthenticityTask
from nirmill_training.tasks.identity.task import IdentityTask
from nirmill_training.tasks.regression.task import RegressionTask
from nirmill_training.tasks.task import Task

Names: TypeAlias = str | list[str] | None
Span: TypeAlias = str | tuple[float, float] | None
Count: TypeAlias = Annotated[int, Meta(ge=1)]
Folds: TypeAlias = Annotated[int, Meta(ge=3)] | None


@public(Hints, LabHints, LabSource)
def train(
    data: Data,
    targets: Names = None,
    *,
    pasting: bool = False,
    lab: "Sheet | None" = None,
    unit: PerTarget = None,
    moisture_basis: PerTarget = None,
    method: str = "auto",
    compare: Names = None,
    preprocess: Names = None,
    range: Span = None,
    group: str | None = None,
    test: "Data | None" = None,
    product: str | None = None,
    limits: Limits = None,
    focus: Span = None,
    folds: Folds = None,
    intervals: Count = 20,
    combine: Count = 3,
    seed: Seed = 0,
    **options: Any,
) -> Model:
    """Calibrate against lab values, and validate by nested cross-validation.

    Parameters
    ----------
    data
        The scans, as for `read`, with a column for each target unless ``lab`` has it.
    targets
        The lab values to predict.
    pasting
        Predict ``peak``, ``trough`` and ``final``, and report their differences too.
    lab
        The lab's file or pandas table, joined to the scans by sample id.
    unit
        Of all targets (``"%"``) or of each (``{"protein": "%"}``), where no header gives it.
    moisture_basis
        The % moisture to report on: for every mass fraction (``12``) or for each
        (``{"ash": 0}``).
    method, compare
        ``auto``, ``pls``, ``ipls``, ``sipls`` or ``ann``; and others, or ``"all"``, to validate
        beside it.
    preprocess
        One recipe such as ``"snv,d2:15"``, or several to search.
    range
        The nm (or cm-1) to use, as ``(950, 1650)``.
    group
        A column whose groups are held out whole.
    test
        Independent scans, for the RMSEP.
    product
        Use only this product's scans.
    limits, focus
        The report adds how samples fare against these limits (as for `Model.predict`), and the
        errors in this range of lab values.
    folds
        The number of outer folds.
    intervals, combine
        How many intervals ``ipls`` and ``sipls`` search, and how many ``sipls`` combines.
    seed
        The same data, options and seed give the same model.
    **options
        Those of `read`, and those that describe the lab's values: ``lab_moisture`` (the % moisture
        that they refer to, or its column), ``rvu``, ``lab_column``, ``lab_date``, ``same_basis``,
        ``lab_id_column``, ``lab_sheet`` and ``lab_encoding``.

    Returns
    -------
    Model
        Its ``table`` has each target's errors, in the target's unit.

    Examples
    --------
    >>> model = nirmill.train("scans.csv", targets=["protein"], lab="lab.xlsx", unit="%")
    >>> model.save("protein.onnx")
    """
    names = target_names(as_list(targets), pasting)
    source = lab_source(lab, options)
    scans, test_scans = _read(data, test, options)
    wanted = make_targets(names, pasting, unit, moisture_basis, source.headers(scans, names))
    if source.lab_moisture is not None and all(it.moisture_basis is None for it in wanted):
        raise InputError(
            f"{option('lab_moisture')} says what the lab's values refer to; also give the "
            f"moisture to report on, as in {option('moisture_basis', 12)}"
        )
    task = RegressionTask(
        targets=wanted,
        lab=source,
        limits=parse_limits(limit_texts(limits), [each.name for each in wanted]),
        focus=parse_range(text) if (text := _span_text(focus)) else None,
        intervals=intervals,
        combine=combine,
        method=method,
        compare=as_list(compare),
        preprocess=as_list(preprocess),
        range=_span_text(range),
        group=group,
        product=product,
        folds=folds,
        seed=seed,
    )
    return _run(task, scans, test_scans)


@public(Hints)
def train_authenticity(
    data: Data,
    *,
    genuine: str | None = None,
    name: str = "authenticity",
    false_reject: Annotated[float, Meta(ge=0.001, le=0.5)] = 0.05,
    method: str = "auto",
    compare: Names = None,
    components: int | str | None = None,
    kennard_stone: Count | None = None,
    preprocess: Names = None,
    range: Span = None,
    group: str | None = None,
    test: "Data | None" = None,
    product: str | None = None,
    seed: Seed = 0,
    **options: Any,
) -> Model:
    """Learn what a genuine product looks like.

    Parameters
    ----------
    data, **options
        The scans, as for `read`.
    genuine
        ``"COLUMN=VALUE"`` marks the genuine rows; the others are known fakes. Without it, all
        rows are genuine.
    name
        Of the verdict in a station's results.
    false_reject
        The share of genuine samples that may be called suspect.
    method, compare
        ``auto``, ``svdd``, ``knndd``, ``gauss`` or ``simca``; and others, or ``"all"``, to
        validate beside it.
    components
        A number of principal components, or ``"all"`` channels. Not for ``auto``.
    kennard_stone
        Train on this many genuine samples, and test on all other rows.
    preprocess, range, group, test, product, seed
        As for `train`.

    Returns
    -------
    Model
        Its ``table`` has the held-out sensitivity and specificity, as shares.

    Examples
    --------
    >>> model = nirmill.train_authenticity("rice.csv", genuine="brand=A", name="brand-a")
    >>> model.predict("new.csv")[["sample", "verdict", "score"]]
    """
    task = AuthenticityTask(
        name=name,
        genuine=genuine,
        false_reject=false_reject,
        components=components,
        kennard_stone=kennard_stone,
        method=method,
        compare=as_list(compare),
        preprocess=as_list(preprocess),
        range=_span_text(range),
        group=group,
        product=product,
        seed=seed,
    )
    return _run(task, *_read(data, test, options))


@public(Hints)
def train_identity(
    data: Data,
    label: str,
    *,
    name: str = "identity",
    method: str = "auto",
    compare: Names = None,
    preprocess: Names = None,
    range: Span = None,
    group: str | None = None,
    test: "Data | None" = None,
    product: str | None = None,
    folds: Folds = None,
    seed: Seed = 0,
    **options: Any,
) -> Model:
    """Learn to tell classes apart: products, cultivars, brands or origins.

    Parameters
    ----------
    data, **options
        The scans, as for `read`.
    label
        The column that names each scan's class.
    name
        Of the answer in a station's results.
    method, compare
        ``auto`` or ``plsda``, and the other to validate beside it. PLS-DA always is.
    group
        As for `train`; or ``"scan"``, to count every scan as a sample of its own.
    preprocess, range, test, product, folds, seed
        As for `train`.

    Returns
    -------
    Model
        Its ``table`` has the held-out accuracy and each class's hit rate, as shares.

    Examples
    --------
    >>> model = nirmill.train_identity("grains.csv", label="cultivar")
    >>> model.predict("new.csv")[["sample", "identity", "probability", "candidates"]]
    """
    task = IdentityTask(
        name=name,
        label=label,
        method=method,
        compare=as_list(compare),
        preprocess=as_list(preprocess),
        range=_span_text(range),
        group=group,
        product=product,
        folds=folds,
        seed=seed,
    )
    return _run(task, *_read(data, test, options))


def _read(
    data: Data, test: "Data | None", options: Mapping[str, Any]
) -> tuple[Spectra, Spectra | None]:
    hints = hints_of(options)
    scans = join(read_parts(data, hints))
    alike = replace(hints, usual_quantity=scans.quantity, usual_unit=scans.unit)
    return scans, None if test is None else join(read_parts(test, alike))


def _run(task: Task, scans: Spectra, test_scans: Spectra | None) -> Model:
    with _all_cores():
        study = task.run(scans, test_scans)
        content = study.export()
    if study.data.simulated:
        note("The spectra are simulated: these figures say nothing of real grain.")

    def make_report(name: str) -> str:
        # Loaded here, so that a caller who never looks does not wait for the plots.
        render = load("nirmill_training.report.training:training_report", "training")
        return str(render(study, name, content))

    return Model(content, summary=study.summary, make_report=make_report)


def _span_text(span: Span) -> str | None:
    return "{:f}-{:f}".format(*span) if isinstance(span, tuple) else span


@contextmanager
def _all_cores() -> Iterator[None]:
    """Use a process per core, unless the caller's own `parallel_config` says how many."""
    _, n_jobs = get_active_backend()
    # Threads inside BLAS would only compete with the processes.
    with parallel_config(n_jobs=n_jobs or -1), threadpool_limits(1):
        yield
