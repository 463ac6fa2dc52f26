"""What the checks of packaging and deployment share."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

from tests.support.tools import need_tool

CHECKOUT = Path(__file__).parents[2]
DEPLOY = CHECKOUT / "deploy"
#: The commit of release 0.2.0.
RELEASED = "210347d"
# The oldest system that is supported: Raspberry Pi OS 12 is built on it.
DEBIAN, GLIBC_MINOR = "bookworm", 36


def run(*command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done


def pins():
    lines = [line for file in DEPLOY.glob("pins*.txt") for line in file.read_text().splitlines()]
    return dict(line.split("==") for line in lines if not line.startswith("#"))


def wanted():
    """Return what pyproject.toml asks for, of all that the install script installs."""
    settings = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    texts = settings["project"]["dependencies"] + settings["build-system"]["requires"]
    for extra in ("formats", "hub", "postgresql", "ocean", "training", "all"):
        texts += settings["project"]["optional-dependencies"][extra]
    return [each for each in map(Requirement, texts) if each.name != "nirmill"]


def download_pins(folder, machine, python, deploy=DEPLOY):
    """Fetch each pin's wheel for another computer, or fail."""
    libraries = ["2014", *(f"_2_{minor}" for minor in range(17, GLIBC_MINOR + 1))]
    run(
        *(sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"),
        *(f"--platform=manylinux{library}_{machine}" for library in libraries),
        *(
            f"--python-version={python}",
            *(f"--requirement={file}" for file in deploy.glob("pins*.txt")),
            "--dest",
            folder,
        ),
    )
    return sorted(folder.glob("*.whl"))


def bootstrap(root, packages, *options):
    """Make a throwaway Debian in the folder ``root``."""
    run(need_tool("mmdebstrap"), f"--include={','.join(packages)}", *options, DEBIAN, root)
    return root


def copy_release(folder, commit):
    """Unpack an earlier release from the history."""
    folder.mkdir(parents=True)
    run("git", "-C", CHECKOUT, "archive", "--output", folder / "source.tar", commit)
    run("tar", "--extract", "--file", "source.tar", cwd=folder)
    return folder


def copy_checkout(folder):
    """Copy all that is needed to build and install, whether it is committed or not."""
    for name in ("nirmill", "drivers", "agent", "training", "deploy"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    return folder
