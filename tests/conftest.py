import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# The tests run side by side already, and their data are too small to repay a pool of workers.
os.environ["LOKY_MAX_CPU_COUNT"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
# The tests start hundreds of processes, each of which would compile the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

pytest_plugins = [
    f"tests.support.{name}"
    for name in ("mosquitto", "postgresql", "station", "hub", "pages", "browser", "mill")
]

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data sets and instrument files, which is not part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs public data sets and instrument files beside the checkout, in shared/")
    return folder


@pytest.fixture
def command(capsys):
    """Runs ``nirmill`` in this process, which spares each call a second or two of imports."""
    from tests.support.cli import InProcess

    return InProcess(capsys)
