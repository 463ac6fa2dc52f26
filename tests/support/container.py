"""A throwaway Debian that boots its own systemd, with no network but its own loopback."""

import json
import os
import platform
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil

from tests.support.deployment import bootstrap, copy_checkout, copy_release, download_pins, run
from tests.support.tools import need_tool, wait_until

ENVIRONMENT = ["PATH=/usr/local/bin:/usr/sbin:/usr/bin", "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels"]
SOURCE = "/home/pi/nirmill"
PACKAGES = ["systemd", "udev", "dbus", "python3-venv", "mosquitto"]


class Container:
    def __init__(self, root, init_pid):
        self.root = root
        self._enter = ["nsenter", "--target", init_pid, "--all", "env", "-i", *ENVIRONMENT]

    def sh(self, script, check=True):
        return run(*self._enter, "sh", "-ec", script, check=check)

    def as_technician(self, command, check=True):
        return self.sh(f"cd /home/pi; runuser -u pi -- {command}", check)

    def install(self, folder="", check=True, source=SOURCE):
        # A strict umask must not hide the installation from the service.
        return self.sh(f"umask 077; SUDO_USER=pi {source}/deploy/install.sh {folder}", check)

    def health(self):
        done = self.as_technician("nirmill status --json", check=False)
        return json.loads(done.stdout) if done.returncode == 0 else {}

    def unit(self, key, name="nirmill"):
        return self.sh(f"systemctl show --value --property={key} {name}").stdout.strip()

    def releases(self):
        return self.sh("readlink /opt/nirmill/current; ls /opt/nirmill/releases").stdout.split()

    def kept(self):
        """What no installation may change."""
        health = self.health()
        files = self.sh("sha256sum /etc/nirmill/* /etc/nirmill-hub/*").stdout
        return health["journal"], health["seq"], files

    def reach(self, port):
        """Return a transport to a port on its loopback, which this computer's network lacks."""
        socket = f"/mnt/{port}.sock"
        relay = f"/lib/systemd/systemd-socket-proxyd 127.0.0.1:{port}"
        self.sh(f"systemd-run --socket-property=ListenStream={socket} {relay}")
        return httpx.HTTPTransport(uds=str(self.root / socket[1:]))

    def copy_release(self, commit):
        """Give it an earlier release and that one's wheels, and return the source's path."""
        source = copy_release(self.root / "home/pi/released", commit)
        download_pins(self.root / "wheels", platform.machine(), "3.11", source / "deploy")
        return "/home/pi/released"

    def source(self, name):
        return self.root / SOURCE[1:] / name


@contextmanager
def booted(root, *packages):
    """Boot a new Debian in the folder ``root``, with this checkout and its pins' wheels."""
    assert os.geteuid() == 0, "booting a container needs root"
    nspawn = need_tool("systemd-nspawn")
    root.chmod(0o755)
    bootstrap(root, [*PACKAGES, *packages], "--variant=apt")
    download_pins(root / "wheels", platform.machine(), "3.11")
    run("chroot", root, "useradd", "--create-home", "--key", "HOME_MODE=0700", "pi")
    copy_checkout(root / SOURCE[1:])
    options = ["--boot", "--register=no", "--private-network", "--console=passive"]
    # The container's own filter would hide whether the unit lets the station ask about the clock.
    options += ["--link-journal=no", "--system-call-filter=adjtimex clock_adjtime"]
    options += [] if Path("/run/systemd/system").exists() else ["--keep-unit"]
    with subprocess.Popen([nspawn, "--directory", root, *options]) as process:
        try:
            children = psutil.Process(process.pid).children
            (init,) = wait_until(lambda: [c for c in children() if c.name() == "systemd"], "init")
            container = Container(root, init.pid)
            state = "systemctl is-system-running"
            wait_until(lambda: container.sh(state, check=False).returncode == 0, "the boot")
            yield container
        finally:
            process.terminate()
    shutil.rmtree(root)
