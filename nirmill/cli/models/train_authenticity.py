"""``nirmill train-authenticity``"""

from typing import Annotated

import typer

from nirmill.cli.models import options
from nirmill.cli.options import AxisOption, Data, QuantityOption
from nirmill.cli.output import print_table
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Hints, read_spectra
from nirmill_training.data.dataset import Dataset, product_scans, training_axis
from nirmill_training.model_file.writing import seen_in_training, training_record
from nirmill_training.report.authenticity import authenticity_report
from nirmill_training.tasks.authenticity.methods import TITLES, OneClassMethod
from nirmill_training.tasks.authenticity.study import (
    Labelled,
    Outcome,
    Study,
    genuine_rows,
    require_genuine,
    run_study,
    split_kennard_stone,
)


def train_authenticity(
    data: Data,
    output: options.Output,
    genuine: options.GenuineOption = None,
    method: Annotated[str, typer.Option(metavar="|".join(TITLES), help="How to model.")] = "auto",
    compare: options.CompareOption = None,
    name: Annotated[
        str | None, typer.Option(help="The verdict's name in results [default: the file's].")
    ] = None,
    false_reject: Annotated[
        float, typer.Option(min=0.001, max=0.5, help="The share of genuine samples to reject.")
    ] = 0.05,
    components: Annotated[
        str | None,
        typer.Option(metavar="N|all", help="Principal components, or all channels. Not for auto."),
    ] = None,
    kennard_stone: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Train on N genuine samples; test on all the rest."),
    ] = None,
    preprocess: options.PreprocessOption = None,
    wavelengths: options.RangeOption = None,
    group: options.GroupOption = None,
    test: options.TestOption = None,
    product: options.ProductOption = None,
    seed: options.SeedOption = 0,
    quantity: QuantityOption = None,
    axis: AxisOption = None,
) -> None:
    """Learn what a genuine product looks like. Writes the model, and beside it a report."""
    options.require_model_path(output)
    names = options.method_names(method, compare, TITLES)
    if test and kennard_stone:
        raise InputError("--test and --kennard-stone each give a test set; use one of them")
    if components and names == ["auto"]:
        raise InputError("--components does not apply to --method auto; name another method")

    scans = product_scans(read_spectra(data, Hints(quantity, axis)), product, genuine)
    wavelengths_nm = training_axis(scans, wavelengths)
    scans, is_genuine = genuine_rows(scans, genuine)
    training, test_set = (
        Labelled(Dataset.build(scans, wavelengths_nm, group=group), is_genuine),
        None,
    )
    require_genuine(training, genuine, false_reject)
    if kennard_stone:
        training, test_set = split_kennard_stone(training, kennard_stone)
        require_genuine(training, genuine, false_reject)
    elif test:
        read = read_spectra(test, Hints(quantity, axis, scans.quantity, scans.unit))
        read, is_genuine = genuine_rows(product_scans(read, product, genuine), genuine)
        test_set = _unseen(Labelled(Dataset.build(read, wavelengths_nm), is_genuine), training)
    methods = [
        OneClassMethod(
            each,
            wavelengths_nm,
            tuple(preprocess or ()),
            _size(each, components),
            false_reject,
            seed,
        )
        for each in names
    ]
    methods[0].candidates(has_fakes=True)

    n_genuine = training.is_genuine.sum()
    note(f"Training on {n_genuine} genuine scans and {len(training.data) - n_genuine} others.")
    with options.all_cores():
        study = run_study(training, methods, test_set)
        model = study.export(name or output.stem, genuine)
        report = authenticity_report(study, output.name, model)
    options.note_suspects(study.suspects)
    options.write_with_report(output, model, report, training.data.simulated)
    _print_summary(study)


def _size(method: str, components: str | None) -> int | None:
    if components is None:
        return 3 if method == "simca" else 2
    if components == "all" and method != "simca":
        return None
    if not components.isdecimal() or int(components) < 1:
        raise InputError(f"--components {components}: give a number (or all, but not for simca)")
    return int(components)


def _unseen(test: Labelled, training: Labelled) -> Labelled | None:
    seen = seen_in_training(training_record(training.data), test.data)
    if seen.any():
        note(f"The test figures leave out {seen.sum()} scans that are in the training data.")
    return None if seen.all() else test.take(~seen)


def _print_summary(study: Study) -> None:
    outcomes = {"held out": study.trials[0].held_out, "test": study.trials[0].tested}
    print_table(
        ["set", *Outcome.COLUMNS],
        [[name, *row] for name, outcome in outcomes.items() if outcome for row in outcome.rows()],
    )
