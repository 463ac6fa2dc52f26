"""nirmill as users install it, away from the checkout. Run by make check-package."""

import sys

import pytest

from tests.support.cli import rows
from tests.support.deployment import copy_checkout, run
from tests.support.models import mixtures, write_table
from tests.support.station import Station

pytestmark = pytest.mark.timeout(1800)

HEAVY = {"scipy", "scikit-learn", "pandas", "pydantic"}
NEEDS = {
    "train train.csv --target protein -o other.onnx": "training",
    "validate protein.onnx scans.csv": "training",
    "convert scans.mat": "formats",
    "hub --help": "hub",
    "demo --help": "all",
    "start --help": "all",
    "run station.toml": "ocean",
}


@pytest.fixture(params=["wheel", "git"])
def url(request, tmp_path):
    source = copy_checkout(tmp_path / "source")
    if request.param == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        return next(tmp_path.glob("nirmill-*.whl")).as_uri()
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "--message", "Test"]):
        run(*git, *step)
    # Before version 24, pip takes a URL without a host for a path.
    return f"git+file://localhost{source}"


def test_the_main_job_runs_from_an_installed_package(url, tmp_path, mosquitto, subscriber):
    station = Station(tmp_path / "mill", mosquitto.url, scan={"every_s": 0.01})
    station.configure(instrument={"driver": "replay", "path": "scans.csv"})
    write_table(station.folder / "train.csv", mixtures(60))
    write_table(station.folder / "scans.csv", mixtures(12, seed=1, prefix="T"))
    (station.folder / "protein.onnx").unlink()

    def install(name, requirement):
        run(sys.executable, "-m", "venv", "--without-pip", tmp_path / name)
        pip = [sys.executable, "-m", "pip", "--python", tmp_path / name / "bin" / "python"]
        run(*pip, "install", "--no-compile", f"{requirement} @ {url}")
        listed = run(*pip, "list", "--format=freeze").stdout.lower().splitlines()
        return tmp_path / name / "bin" / "nirmill", {line.split("==")[0] for line in listed}

    def call(program, *arguments, **options):
        return run(program, *arguments, cwd=station.folder, **options)

    workstation, packages = install("workstation", "nirmill[training]")
    assert "scikit-learn" in packages
    train = ["train", "train.csv", "--target", "protein", "--method", "pls", "--folds", "3"]
    call(workstation, *train, "--preprocess", "snv", "-o", "protein.onnx")
    assert "protein" in (station.folder / "protein.html").read_text()

    base, packages = install("base", "nirmill")
    assert not packages & HEAVY
    assert len(rows(call(base, "convert", "scans.csv"))) == 12
    predicted = rows(call(base, "predict", "protein.onnx", "scans.csv"))
    with station.start([base]):
        subscriber.wait_for("result", 12)
        call(base, "doctor", "station.toml")
        station.stop()
    for result, row in zip(subscriber.payloads("result"), predicted, strict=True):
        assert result["sample"] == row["sample"]
        assert result["values"]["protein"]["value"] == pytest.approx(float(row["protein"]), 1e-9)
    assert len(rows(call(base, "export", "data"))) == 12

    station.configure(instrument={"driver": "ocean"})
    (station.folder / "scans.mat").write_text("MATLAB 5.0 MAT-file")
    for command, extra in NEEDS.items():
        refused = call(base, *command.split(), check=False)
        assert refused.returncode != 0
        assert f"[{extra}]" in refused.stderr
        assert "Traceback" not in refused.stderr
