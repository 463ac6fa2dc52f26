"""The pins and a real model on a Raspberry Pi's processor. Run by make check-deploy."""

import os
import sys
from email import message_from_bytes
from functools import cache
from zipfile import ZipFile

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.cli import nirmill, rows
from tests.support.deployment import CHECKOUT, bootstrap, download_pins, pins, run, wanted
from tests.support.tools import need_tool

pytestmark = pytest.mark.timeout(1800)

# qemu would show the host's, on which onnxruntime crashes. This is a Raspberry Pi 4's core.
CPUINFO = """processor\t: {}
Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd08
CPU revision\t: 3

"""
COMPILED = "hidraw, seabreeze.cseabreeze, python_calamine, spc_io, cryptography.x509, sqlite3, ssl"


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    return cache(lambda python: download_pins(tmp_path_factory.mktemp("arm"), "aarch64", python))


def requirements_of(wheel):
    with ZipFile(wheel) as archive:
        name = next(name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        metadata = message_from_bytes(archive.read(name))
    needs = map(Requirement, metadata.get_all("Requires-Dist", []))
    return canonicalize_name(metadata["Name"]), list(needs)


@pytest.mark.parametrize("python", ["3.11", "3.13"])
def test_every_pin_has_a_wheel_and_none_is_missing_or_spare(wheels, python):
    needs_of, pinned = dict(map(requirements_of, wheels(python))), pins()
    assert needs_of.keys() == pinned.keys()
    # pip judges markers by the interpreter that runs it, so they are followed here.
    pi = {"python_version": python, "python_full_version": f"{python}.2"}
    pi |= {"platform_machine": "aarch64", "sys_platform": "linux", "platform_system": "Linux"}
    waiting, seen = wanted(), set()
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        assert name in pinned, f"deploy/pins.txt lacks {requirement}"
        assert pinned[name] in requirement.specifier, requirement
        for extra in {"", *requirement.extras}:
            if (name, extra) not in seen:
                seen.add((name, extra))
                where = pi | {"extra": extra}
                waiting += [n for n in needs_of[name] if not n.marker or n.marker.evaluate(where)]
    assert {name for name, _ in seen} == pinned.keys()


@pytest.fixture(scope="module")
def arm_python(wheels, tmp_path_factory):
    """Runs Debian's own aarch64 Python, with the pinned wheels."""
    qemu, root = need_tool("qemu-aarch64-static"), tmp_path_factory.mktemp("root")
    bootstrap(root, ["python3", "libstdc++6"], "--variant=extract", "--architectures=arm64")
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc" / "cpuinfo").write_text("".join(map(CPUINFO.format, range(os.cpu_count()))))
    for wheel in wheels("3.11"):
        run(sys.executable, "-m", "zipfile", "--extract", wheel, root / "site")
    path = os.pathsep.join(
        map(str, [root / "site", CHECKOUT, CHECKOUT / "drivers", CHECKOUT / "agent"])
    )
    command = [qemu, "-cpu", "cortex-a72", "-L", root, root / "usr/bin/python3.11", "-B", "-S"]
    environment = {"PYTHONHOME": str(root / "usr"), "PYTHONPATH": path}
    return lambda *arguments: run(*command, *arguments, env=environment)


def test_the_compiled_libraries_load(arm_python):
    loaded = arm_python("-c", f"import platform, {COMPILED}; print(platform.machine())")
    assert loaded.stdout == "aarch64\n"


def test_a_real_model_gives_the_same_outputs(shared, arm_python, tmp_path):
    wheat, model = shared / "data" / "wheat", tmp_path / "wheat.onnx"
    targets = ("--target", "protein", "--target", "moisture")
    nirmill("train", wheat / "train.csv", *targets, "-o", model)
    here = rows(nirmill("predict", model, wheat / "test.csv"))
    there = rows(arm_python("-m", "nirmill", "predict", model, wheat / "test.csv"))

    assert len(here) == 45
    assert [row["status"] for row in there] == [row["status"] for row in here]
    columns = [name + end for name in ("protein", "moisture") for end in ("", "_low", "_high")]
    ours, theirs = (
        np.array([[row[name] for name in columns] for row in table], float)
        for table in (here, there)
    )
    print(f"largest difference of {ours.size} outputs: {np.abs(theirs - ours).max():.1e}")
    np.testing.assert_allclose(theirs, ours, rtol=1e-8, equal_nan=False)
