"""Options and set-up that the workstation's commands share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from joblib import parallel_config
from threadpoolctl import threadpool_limits

from nirmill.cli.output import print_table
from nirmill_agent.files import replacing, require_writable
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Hints, read_spectra
from nirmill_training.estimators.recipes import STEPS_HELP
from nirmill_training.report.training import training_report
from nirmill_training.tasks.task import Task

Output = Annotated[
    Path, typer.Option("--output", "-o", metavar="MODEL.onnx", help="The model file to write.")
]
LabOption = Annotated[
    Path | None, typer.Option("--lab", help="The lab's spreadsheet, joined to scans by sample id.")
]
RvuOption = Annotated[bool, typer.Option("--rvu", help="The lab's viscosities are in RVU, not cP.")]
LabMoistureOption = Annotated[
    str | None,
    typer.Option(
        "--lab-moisture",
        metavar="COLUMN|PERCENT",
        help="The moisture that the lab's values refer to, to convert to the model's basis.",
    ),
]
ProductOption = Annotated[
    str | None, typer.Option("--product", help="Use only this product's scans from an export.")
]
InstrumentOption = Annotated[
    str | None, typer.Option("--instrument", help="Use only this instrument's scans.")
]
PreprocessOption = Annotated[
    list[str] | None,
    typer.Option(
        "--preprocess",
        metavar="RECIPE",
        help=f"Steps in order, such as snv,d2:15; repeat to try several. Steps: {STEPS_HELP}.",
    ),
]
RangeOption = Annotated[
    str | None, typer.Option("--range", metavar="LOW-HIGH", help="Use only these nm (or cm-1).")
]
GroupOption = Annotated[
    str | None,
    typer.Option(
        "--group", metavar="COLUMN", help="Hold out whole groups, not only whole samples."
    ),
]
TestOption = Annotated[
    list[Path] | None,
    typer.Option("--test", metavar="DATA", help="Independent samples to report the error on."),
]
CompareOption = Annotated[
    list[str] | None,
    typer.Option("--compare", metavar="METHOD|all", help="Also validate this, for the report."),
]
GenuineOption = Annotated[
    str | None,
    typer.Option("--genuine", metavar="COLUMN=VALUE", help="The genuine rows; others are fakes."),
]
SeedOption = Annotated[int, typer.Option("--seed", min=0, max=2**31, help="Seeds every shuffle.")]


@contextmanager
def all_cores() -> Iterator[None]:
    """Use a process per core; threads inside BLAS would only compete with them."""
    with parallel_config(n_jobs=-1), threadpool_limits(1):
        yield


def require_model_path(output: Path, original: Path | None = None) -> None:
    if original is not None and output.resolve() == original.resolve():
        raise InputError(f"-o {output}: choose another name, so that the original model is kept")
    # Also keeps swapped arguments from overwriting a table of spectra.
    if output.suffix.lower() != ".onnx":
        raise InputError(f"-o {output}: a model file's name must end in .onnx")
    require_writable(output)
    require_writable(output.with_suffix(".html"))


def run_task(
    task: Task, data: Sequence[Path], test: Sequence[Path] | None, hints: Hints, output: Path
) -> None:
    scans, test_scans = read_spectra(data, hints), None
    if test:
        test_scans = read_spectra(
            test, Hints(hints.quantity, hints.axis, scans.quantity, scans.unit)
        )
    with all_cores():
        study = task.run(scans, test_scans)
        model = study.export()
        report = training_report(study, output.name, model)
    write_with_report(output, model, report, study.data.simulated)
    print_table(*study.summary)


def write_model(output: Path, model: bytes) -> None:
    with replacing(output) as file:
        file.write_bytes(model)
    note(f"Wrote {output}.")


def write_with_report(output: Path, model: bytes, report: str, simulated: bool) -> None:
    report_path = output.with_suffix(".html")
    with replacing(output) as model_file, replacing(report_path) as report_file:
        model_file.write_bytes(model)
        report_file.write_text(report, encoding="utf-8")
    note(f"Wrote {output} and its report, {report_path}.")
    if simulated:
        note("The spectra are simulated: these figures say nothing of real grain.")
