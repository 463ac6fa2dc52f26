"""The installer upgrades a mill that has used release 0.2.0. Run by make check-deploy, as root.

All scans and lab values are simulated.
"""

import csv
import io
import re
from types import SimpleNamespace

import numpy as np
import pytest

from nirmill_agent.csv_table import rounded
from nirmill_agent.protocol.signing import create_key
from tests.support.calibration import HOME, outcome, run, simulated_wheat, start
from tests.support.container import booted
from tests.support.deployment import RELEASED
from tests.support.intake import WHEAT, probe
from tests.support.pages import PASSWORD, Visitor
from tests.support.station import Station, toy_model
from tests.support.tools import wait_until

pytestmark = pytest.mark.timeout(1800)

BROKER = "mqtt://127.0.0.1:1883"
HUB = SimpleNamespace(url="http://127.0.0.1:8080")
OLD, NEW = simulated_wheat(1, 70, 2025), simulated_wheat(2, 36, 2026, lab_offset=0.9)
# The toy model reads the mean absorbance, so it needs only the scans' axis.
AXIS_NM = np.array([float(name) for name in NEW.columns if name[0].isdigit()])
DATABASES = {
    "sqlite": "/var/lib/nirmill-hub",
    # The server knows the service by its account, so there is no password.
    "postgresql": "postgresql:///nirmill?host=/run/postgresql",
}


class UsedMill:
    """A station and a hub in one container, installed from the old release."""

    def __init__(self, pi, database):
        self.pi, self.source = pi, DATABASES[database]
        self.home = pi.root / "home/pi"
        released = pi.copy_release(RELEASED)
        pi.install("--training", source=released)
        self._set_up_hub(database)
        self._set_up_station()
        pi.install("/home/pi/intake", source=released)

    def _set_up_hub(self, database):
        self.where = "--data-dir /var/lib/nirmill-hub"
        options = f"--mqtt {BROKER} --port 8080 --key rollout.key"
        if database == "postgresql":
            self.pi.sh(
                "cd /; runuser -u postgres -- createuser nirmill-hub\n"
                "runuser -u postgres -- createdb -O nirmill-hub -E UTF8 -T template0 nirmill"
            )
            self.where += f" --database '{self.source}'"
            options += f" --database {self.source}"
        folder = self.pi.root / "etc/nirmill-hub"
        self.public_key = create_key(folder / "rollout.key").read_bytes()
        (folder / "hub.env").write_text(f'HUB_OPTIONS="{options}"\n')
        self.pi.sh("chown nirmill-hub /etc/nirmill-hub/rollout.key")
        self.as_hub(f"nirmill user add ada --role manager {self.where} <<END\n{PASSWORD}\nEND")

    def _set_up_station(self):
        self.station = Station(
            self.home / "intake",
            BROKER,
            data_dir="/var/lib/nirmill",
            rollout={"public_keys": ["rollout.pub"]},
            products={
                "grain": {"models": ["protein.onnx"], "limits": {"protein": {"min": 11.5}}},
                "wheat": WHEAT | {"models": ["toy.onnx"], "grain": "grain"},
            },
        )
        folder, self.station.data = self.station.folder, self.pi.root / "var/lib/nirmill"
        (folder / "rollout.pub").write_bytes(self.public_key)
        (folder / "toy.onnx").write_bytes(toy_model(axis_nm=AXIS_NM))
        NEW.drop(columns="protein").to_csv(folder / "scans.csv", index=False)
        OLD.to_csv(self.home / "old.csv", index=False)
        self.pi.sh(
            "cd /home/pi; nirmill train old.csv --target protein --unit % --method pls"
            " --preprocess snv,d1:11 --folds 3 -o intake/protein.onnx"
        )

    def as_hub(self, command):
        return self.pi.sh(f"cd /; runuser -u nirmill-hub -- {command}").stdout

    def exports(self):
        """Return the station's results and lots, once the hub has the same."""

        def tables(sh, source):
            results, lots = (
                sh(f"nirmill export '{source}' {it}") for it in ("--spectra", "--lots")
            )
            # The old release gave a lot's means with all their digits.
            short = re.sub(r"(?<=,)-?\d+\.\d[\de-]*", lambda it: str(rounded(float(it[0]))), lots)
            return table(results), table(short)

        held = tables(lambda command: self.pi.sh(command).stdout, "/var/lib/nirmill")
        wait_until(lambda: tables(self.as_hub, self.source) == held, "the hub to hold all")
        return held

    def reading(self, product):
        """Return the protein of the first recorded scan, with which a station starts."""
        self.pi.sh("systemctl restart nirmill")
        # A lot keeps its model, so each reading is of a new one.
        self.station.ask("label", product=product, sample=f"R{self.station.health()['seq']}")
        return self.station.scan()["values"]["protein"]


def table(text):
    return list(csv.DictReader(io.StringIO(text.lstrip("\ufeff"))))


def switch(visitor, path):
    """Push or roll back, and agree if the station asks. Return the model that is then in use."""
    job = start(visitor, path)
    said = outcome(visitor, job)
    if "Needs agreement" in said:
        said = run(visitor, f"{job}/again")
    model = re.search(r"(\w{8}) is active", said)[1]
    wait_until(lambda: re.search(f"Model {model}", visitor.read(HOME)), "the station's report")
    return model


def adjust_on_the_pages(visitor, trained):
    sheet = NEW[["sample", "protein"]].head(30).to_csv(index=False)
    said = run(visitor, f"{HOME}/lab/upload", {"lab": ("lab.csv", sheet)})
    assert "30 of 30" in said, said
    made = re.search(r"Made model (\w+)", run(visitor, f"{HOME}/start/adjust"))[1]
    assert "Approved" in visitor.submit(f"{HOME}/models/{made}/approve")
    return switch(visitor, f"{HOME}/models/{made}/push?active={trained}")


def assert_kept(new_rows, old_rows):
    """This release may add columns."""
    assert len(new_rows) == len(old_rows) > 0
    assert [{name: new[name] for name in old_rows[0]} for new in new_rows] == old_rows


@pytest.mark.parametrize("database", DATABASES)
def test_nothing_is_lost_doubled_or_graded_again(database, tmp_path):
    with booted(tmp_path, *{database} - {"sqlite"}) as pi:
        mill = UsedMill(pi, database)
        station, transport = mill.station, pi.reach(8080)
        token = mill.as_hub(f"nirmill token erp {mill.where}").strip()
        ada = Visitor(HUB, transport=transport)
        erp = Visitor(HUB, transport=transport, headers={"Authorization": f"Bearer {token}"})
        ada.sign_in("ada")

        station.ask("label", product="grain")
        trained = [station.scan() for _ in range(len(NEW))][-1]["values"]["protein"]["model"]
        mill.exports()
        adjusted = adjust_on_the_pages(ada, trained)

        (mill.home / "pushed.onnx").write_bytes(toy_model(bias=0.1, axis_nm=AXIS_NM))
        to = f"--to north-mill/intake-1 --product wheat --mqtt {BROKER}"
        to += " --key /etc/nirmill-hub/rollout.key --yes"
        pi.sh(f"nirmill push /home/pi/pushed.onnx {to}")
        readings = {product: mill.reading(product) for product in ("grain", "wheat")}
        assert readings["grain"]["model"] == adjusted != trained
        for sample in ("T1", "T2", "Łódź-3"):
            station.ask("label", sample=sample, tags={"supplier": "Acme", "tonnes": "27.5"})
            last = probe(station, sample, 3)[-1]
        pi.as_technician(f"nirmill correct --seq {last['seq'] - 3} --sample 00417 --why mistyped")
        mill.exports()

        def stored():
            page = ada.read(certificate)
            file = ada.get(f"{HOME}/models/{adjusted}/file").raise_for_status().content
            return page[page.index("Certificate of analysis") :], file

        def poll(name, **query):
            return erp.get(f"/api/v1/{name}", params=query).raise_for_status().json()

        polled = {name: poll(name) for name in ("results", "lots")}
        truck = re.search(r"/lots/\d+", ada.get("/lots", params={"sample": "Łódź-3"}).text)[0]
        certificate = ada.post(f"{truck}/certificate").headers["Location"]
        issued, lab_values = stored(), table(ada.get(f"{HOME}/lab-values.csv").text)
        results, lots = mill.exports()

        pi.sh("systemctl stop mosquitto")
        backlog = probe(station, "T4", 3) + probe(station, "T5", 3)
        pi.install()
        assert not pi.sh("nirmill --version").stdout.startswith("0.2")
        pi.sh("systemctl start mosquitto")

        now_results, now_lots = mill.exports()
        assert_kept(now_results[:-6], results)
        assert_kept(now_lots[:-2], lots)
        sent = [(it["seq"], it["decision"]) for it in backlog]
        assert [(int(row["seq"]), row["decision"]) for row in now_results[-6:]] == sent
        news = {name: poll(name, after=page["next"])["items"] for name, page in polled.items()}
        assert [(it["seq"], it["decision"]) for it in news["results"]] == sent
        graded = [(it["sample"], it["lot"]["average"]["grade"]) for it in backlog[2::3]]
        assert [(it["sample"], it["grade"]) for it in news["lots"]] == graded
        assert stored() == issued
        assert_kept(table(ada.get(f"{HOME}/lab-values.csv").text), lab_values)
        assert f"approved model grain at intake-1: {adjusted}" in ada.read("/audit")
        for product, before in readings.items():
            after = mill.reading(product)
            assert {name: after[name] for name in before} == before

        # The old release's lab values still teach, and both of its pushes can be undone.
        assert switch(ada, f"{HOME}/rollback?active={adjusted}") == trained
        assert "Made model" in run(ada, f"{HOME}/start/adjust")
        pi.sh(f"nirmill rollback {to}")
        undone = mill.reading("wheat")["value"]
        assert undone == pytest.approx(readings["wheat"]["value"] - 0.1)
        assert station.alarms() == {}
