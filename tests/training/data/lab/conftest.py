import pytest

import nirmill
from nirmill_agent.model.operations import Targets
from nirmill_drivers.audience import collecting_notes
from nirmill_drivers.formats import read_table
from nirmill_training.data.lab.source import LabSource
from nirmill_training.data.targets import labelled, make_targets
from tests.support.models import mixtures


@pytest.fixture
def notes():
    with collecting_notes() as heard:
        yield heard


@pytest.fixture
def prepared(tmp_path):
    """Returns the targets and the data set that training would get."""

    def run(spectra, text, names=("protein",), basis=None, unit=None, pasting=False, **options):
        if text:
            (tmp_path / "lab.csv").write_text(text, encoding="utf-8")
        source = LabSource(table=text and read_table(tmp_path / "lab.csv"), **options)
        asked = Targets(targets=names, pasting=pasting, unit=unit, moisture_basis=basis)
        targets = make_targets(asked, source, spectra)
        return targets, labelled(spectra, spectra.wavelengths_nm, targets, source)

    return run


@pytest.fixture
def joined(prepared):
    return lambda *arguments, **options: prepared(*arguments, **options)[1].lab[:, 0]


@pytest.fixture(scope="session")
def as_is_model():
    return nirmill.train(mixtures(60), "protein", unit="%", method="pls", preprocess="snv", folds=4)
