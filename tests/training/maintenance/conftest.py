import pytest

import nirmill
from tests.support.crops import CHECKS, OLD
from tests.support.models import quick_model


@pytest.fixture(scope="session")
def model():
    return nirmill.Model(quick_model(OLD, ["protein", "moisture"]))


@pytest.fixture(scope="session")
def adjusted(model):
    return nirmill.adjust(model, CHECKS)
