"""``nirmill train``, ``train-authenticity`` and ``train-identity``"""

from pathlib import Path
from typing import Annotated

import typer

import nirmill
from nirmill.cli.models.files import LabOption, Output, write_model
from nirmill.cli.options import Data, Keywords, with_options
from nirmill_agent.model.operations import TRAIN, TRAIN_AUTHENTICITY, TRAIN_IDENTITY

Test = Annotated[
    list[Path] | None,
    typer.Option(metavar="DATA", help="Independent samples to report the error on."),
]


@with_options(*TRAIN)
def train(
    data: Data, output: Output, lab: LabOption = None, test: Test = None, *, options: Keywords
) -> None:
    """Calibrate against lab values. Writes the model, and beside it a report to read first."""
    write_model(output, lambda: nirmill.train(data, lab=lab, test=test, **options))


@with_options(*TRAIN_AUTHENTICITY)
def train_authenticity(data: Data, output: Output, test: Test = None, *, options: Keywords) -> None:
    """Learn what a genuine product looks like. Writes the model, and beside it a report."""
    options["name"] = options["name"] or output.stem
    write_model(output, lambda: nirmill.train_authenticity(data, test=test, **options))


@with_options(*TRAIN_IDENTITY)
def train_identity(data: Data, output: Output, test: Test = None, *, options: Keywords) -> None:
    """Learn to tell classes apart. Writes the model, and beside it a report."""
    options["name"] = options["name"] or output.stem
    write_model(output, lambda: nirmill.train_identity(data, test=test, **options))
