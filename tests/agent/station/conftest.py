from contextlib import ExitStack

import pytest

from tests.support.intake_desk import Desk


@pytest.fixture
def new_desk(tmp_path):
    with ExitStack() as stack:
        yield lambda **rules: stack.enter_context(Desk(tmp_path / "desk", **rules))


@pytest.fixture
def desk(new_desk):
    return new_desk()
