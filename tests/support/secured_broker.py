"""Mosquitto with the shipped configuration and ACL."""

import re
import subprocess
from pathlib import Path

from nirmill_agent.mqtt import BrokerSettings
from tests.support.certificates import Authority
from tests.support.mosquitto import Mosquitto
from tests.support.tools import free_port, need_tool

SHIPPED = Path(__file__).parents[2] / "deploy" / "mosquitto"
STATION = "north-mill.intake-1"
SECRET = "correct-horse-battery"


class SecuredBroker(Mosquitto):
    """Runs the shipped files with only their paths and ports changed."""

    def __init__(self, folder, **certificate):
        self.authority = Authority(folder)
        self.password_file = folder / "password"
        self.password_file.write_text(f"{SECRET}\n")
        accounts = folder / "accounts"
        accounts.write_text(
            "".join(f"{a}:{SECRET}\n" for a in (STATION, "hub", "operator", "viewer"))
        )
        subprocess.run([need_tool("mosquitto_passwd"), "-U", accounts], check=True)
        files = dict(
            zip(
                ("broker.crt", "broker.key"),
                self.authority.issue("broker", **certificate),
                strict=True,
            )
        )
        files |= {"ca.crt": self.authority.file, "nirmill.passwords": accounts}
        files["nirmill.acl"] = SHIPPED / "nirmill.acl"
        ports = {"8883": free_port(), "8884": free_port()}
        config = (SHIPPED / "nirmill.conf").read_text()
        config = re.sub(r"(?<=file )/etc/\S+", lambda path: str(files[Path(path[0]).name]), config)
        config = re.sub(r"(?<=listener )\d+", lambda port: f"{ports[port[0]]} 127.0.0.1", config)
        self.by_password, self.by_certificate = (f"mqtts://127.0.0.1:{p}" for p in ports.values())
        super().__init__(folder, config)

    def account(self, name, **changes):
        login = {"ca_file": self.authority.file, "username": name, "password": SECRET}
        return BrokerSettings(self.by_password, **login | changes)

    def holder_of(self, cert_file=None, key_file=None):
        return BrokerSettings(self.by_certificate, self.authority.file, cert_file, key_file)

    def options(self, name):
        login = ("--mqtt-user", name, "--mqtt-password-file", self.password_file)
        return ("--mqtt-ca", self.authority.file, *login)
