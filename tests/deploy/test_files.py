"""The quick checks of deploy/. The slow ones are the check_*.py beside this file."""

import re
import subprocess
import sys

import pytest
from packaging.utils import canonicalize_name

from nirmill_drivers.instruments.nirscan.transport import USB_PRODUCT, USB_VENDOR
from tests.support.deployment import CHECKOUT, DEPLOY, pins, run, wanted
from tests.support.tools import need_tool


@pytest.mark.parametrize("name", ["nirmill.service", "nirmill-hub.service"])
def test_systemd_accepts_the_unit_and_would_notice_a_misspelt_key(name, tmp_path):
    verify = [need_tool("systemd-analyze"), "verify", "--recursive-errors=no", tmp_path / name]
    # The program must exist, and nirmill need not be installed here.
    text = (DEPLOY / name).read_text().replace("/opt/nirmill/current/bin/nirmill", sys.executable)
    (tmp_path / name).write_text(text)
    assert name not in run(*verify).stderr
    (tmp_path / name).write_text(text.replace("ProtectSystem", "ProtectSistem"))
    assert run(*verify, check=False).returncode != 0


def test_a_job_that_is_killed_for_memory_does_not_stop_the_hub():
    assert "\nOOMPolicy=continue\n" in (DEPLOY / "nirmill-hub.service").read_text()


def test_the_pins_are_plain_and_satisfy_the_project():
    pinned = pins()
    for name, version in pinned.items():
        assert name == canonicalize_name(name, validate=True)
        assert re.fullmatch(r"\d[\w.]*", version)
    for requirement in wanted():
        assert pinned[canonicalize_name(requirement.name)] in requirement.specifier, requirement


def test_the_udev_rule_names_the_device_that_the_driver_opens():
    device = f'ATTRS{{idVendor}}=="{USB_VENDOR:04x}", ATTRS{{idProduct}}=="{USB_PRODUCT:04x}"'
    assert f'SUBSYSTEM=="hidraw", {device}' in (DEPLOY / "70-nirmill.rules").read_text()


def test_the_shell_scripts_pass_shellcheck():
    assert not run(need_tool("shellcheck"), DEPLOY / "install.sh", CHECKOUT / ".ci" / "run").stdout


def test_the_install_script_refuses_a_folder_with_the_signing_key(tmp_path):
    """Only its functions are loaded, so nothing is installed."""
    script = (DEPLOY / "install.sh").read_text()
    names = r"say|fail|files_in|require_new_configuration"
    functions = re.findall(rf"^(?:{names})\(\) {{(?:.*}}$|\n(?: .*\n)*}})", script, re.MULTILINE)
    check = "\n".join([*functions, "require_new_configuration ."]).replace("/etc/", "/absent/")

    def attempt():
        return subprocess.run(["bash", "-c", check], cwd=tmp_path, capture_output=True, text=True)

    for name in ("station.toml", "client.key", "rollout.pub"):
        (tmp_path / name).touch()
    assert attempt().returncode == 0
    (tmp_path / "rollout.key").touch()
    done = attempt()
    assert (done.returncode, "rollout.key signs models" in done.stderr) == (1, True)
