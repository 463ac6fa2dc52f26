"""Trains a model of each kind."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from joblib.parallel import get_active_backend, parallel_config
from threadpoolctl import threadpool_limits

from nirmill.api.calls import public
from nirmill.api.inputs import Data, Sheet, read_parts
from nirmill.api.lab import with_lab
from nirmill.api.models import Model
from nirmill_agent.model.operations import TRAIN, TRAIN_AUTHENTICITY, TRAIN_IDENTITY, Targets
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import join
from nirmill_drivers.keywords import given_for
from nirmill_drivers.plugins import load
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.lab.source import LabSource
from nirmill_training.data.targets import make_targets
from nirmill_training.tasks.authenticity.task import AuthenticityTask
from nirmill_training.tasks.identity.task import IdentityTask
from nirmill_training.tasks.regression.task import RegressionTask
from nirmill_training.tasks.task import OWN, Task


@public(*TRAIN)
def train(
    data: Data,
    targets: Any = (),
    *,
    lab: "Sheet | LabSource | None" = None,
    test: "Data | None" = None,
    **options: Any,
) -> Model:
    """Calibrate against lab values, and validate by nested cross-validation.

    ``method``, and each of ``compare``, may also be a scikit-learn regressor or pipeline.

    Parameters
    ----------
    data
        The scans, as for `read`, with a column for each target unless ``lab`` has it.
    lab
        The lab's file or pandas table, joined to the scans by sample id.
    test
        Independent scans, for the RMSEP.

    Returns
    -------
    Model
        Its ``table`` has each target's errors, in the target's unit.

    Examples
    --------
    >>> model = nirmill.train("scans.csv", targets=["protein"], lab="lab.xlsx", harvest=2026)
    >>> model.save("protein.onnx")
    >>> nirmill.train("scans.csv", ["ash"], moisture_basis={"ash": 0}, range=(950, 1650))
    >>> nirmill.train("scans.csv", ["ash"], method=make_pipeline(SNV(), Ridge())).held_out
    """
    scans, test_scans = _read(data, test, options)
    scans, source = with_lab(scans, lab, options)
    wanted = make_targets(Targets(targets=targets, **given_for(Targets, options)), source, scans)
    if source.lab_moisture is not None and all(it.moisture_basis is None for it in wanted):
        raise InputError(
            "lab_moisture_alone",
            "{lab_moisture_option} says what the lab's values refer to; "
            "also give the moisture to report on, as in {moisture_basis_option}",
            lab_moisture_option=option("lab_moisture"),
            moisture_basis_option=option("moisture_basis", 12),
        )
    settings = given_for(RegressionTask, options)
    task = RegressionTask(targets=wanted, lab=source, **settings | _with_own_named(settings))
    return _run(task, scans, test_scans)


@public(*TRAIN_AUTHENTICITY)
def train_authenticity(data: Data, *, test: "Data | None" = None, **options: Any) -> Model:
    """Learn what a genuine product looks like. Without ``genuine``, every row is of it.

    Parameters
    ----------
    data, test
        The scans, as for `read`; and independent ones to report on.

    Returns
    -------
    Model
        Its ``table`` has the held-out sensitivity and specificity, as shares.

    Examples
    --------
    >>> model = nirmill.train_authenticity("rice.csv", genuine="brand=A", name="brand-a")
    >>> model.predict("new.csv")[["sample", "verdict", "score"]]
    """
    task = AuthenticityTask(**given_for(AuthenticityTask, options))
    return _run(task, *_read(data, test, options))


@public(*TRAIN_IDENTITY)
def train_identity(
    data: Data, label: str | None = None, *, test: "Data | None" = None, **options: Any
) -> Model:
    """Learn to tell classes apart: products, cultivars, brands or origins.

    With ``group="scan"``, every scan counts as a sample of its own.

    Parameters
    ----------
    data, test
        The scans, as for `read`; and independent ones to report on.

    Returns
    -------
    Model
        Its ``table`` has the held-out accuracy and each class's hit rate, as shares.

    Examples
    --------
    >>> model = nirmill.train_identity("grains.csv", label="cultivar")
    >>> model.predict("new.csv")[["sample", "identity", "probability", "candidates"]]
    """
    if not label:
        raise InputError(
            "label_needed",
            "say which column names the classes, with {label_option}",
            label_option=option("label"),
        )
    task = IdentityTask(label=label, **given_for(IdentityTask, options))
    return _run(task, *_read(data, test, options))


def _with_own_named(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Put a name in place of each estimator among the methods."""
    own: dict[str, Any] = {}
    names = []
    for at, method in enumerate([settings.get("method", "auto"), *settings.get("compare", ())]):
        if isinstance(method, str):
            names.append(method)
        else:
            names.append(f"{OWN} {at}" if at else OWN)
            own[names[-1]] = method
    return {"method": names[0], "compare": tuple(names[1:]), "own": own}


def _read(
    data: Data, test: "Data | None", options: Mapping[str, Any]
) -> tuple[Spectra, Spectra | None]:
    scans = join(read_parts(data, options))
    alike = {"usual_quantity": scans.quantity, "usual_unit": scans.unit}
    return scans, None if test is None else join(read_parts(test, options, **alike))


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

    return Model(content, summary=study.summary, make_report=make_report, held_out=study.held_out)


@contextmanager
def _all_cores() -> Iterator[None]:
    """Use a process per core, unless the caller's own `parallel_config` says how many."""
    _, n_jobs = get_active_backend()
    # Threads inside BLAS would only compete with the processes.
    with parallel_config(n_jobs=n_jobs or -1), threadpool_limits(1):
        yield
