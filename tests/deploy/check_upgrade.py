"""A mill on release 0.2.0 is upgraded to this checkout. Run by make check-deploy, as root."""

import csv
import io
import os
import re
import shutil
import sys
from functools import partial

import pytest

from nirmill_agent.csv_table import rounded
from tests.support.cli import NIRMILL, nirmill
from tests.support.container import SOURCE, booted
from tests.support.deployment import CHECKOUT, RELEASED, copy_release, run
from tests.support.intake import WHEAT, probe
from tests.support.pages import PASSWORD, Visitor
from tests.support.station import Station, toy_model, write_recording
from tests.support.tools import wait_until

pytestmark = pytest.mark.timeout(1800)

DROP_IN = "/run/systemd/system/nirmill.service.d"
CORRECTION = ("--seq", 2, "--sample", "00417", "--why", "mistyped")


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The released command, on the libraries that are installed here."""
    source = copy_release(tmp_path_factory.mktemp("release") / "source", RELEASED)
    path = os.pathsep.join(str(source / name) for name in ("", "agent", "drivers", "training"))
    return ["env", f"PYTHONPATH={path}", sys.executable, "-P", "-m", "nirmill"]


def identities(table):
    return sorted((row["station"], row["journal"], int(row["seq"]), row["sample"]) for row in table)


def exports(program, source):
    """The old release gave a lot's means with all their digits."""
    results, lots = (run(*program, "export", source, it).stdout for it in ("--spectra", "--lots"))
    return results, re.sub(r"(?<=,)-?\d+\.\d[\de-]*", lambda it: str(rounded(float(it[0]))), lots)


def test_lots_of_the_old_release_go_on_and_keep_their_rules(old, new_station):
    station = new_station().configure(products={"wheat": WHEAT}).start(old)
    write_recording(station.folder / "scans.csv", [12])
    station.stop().start(old).ask("label", sample="T7", tags={"ticket": "1"})
    probe(station, "T7", 3)
    probe(station, "T8", 2)
    easier = WHEAT | {"grades": [{"name": "A", "bin": 1}]}
    station.stop().configure(products={"wheat": easier}).start()
    assert station.scan()["lot"]["average"]["grade"] == "B"
    for seq in (1, 2, 3):
        station.ask("correct", seq=seq, sample="T17", by="Ada", why="misread")
    found = [(row["sample"], row["grade"], row["tag_ticket"]) for row in station.export("--lots")]
    assert found == [("T8", "B", ""), ("T17", "B", "1")]


def test_a_long_stream_of_the_old_release_goes_on(old, new_station):
    belt = {"wheat": WHEAT | {"lot": {"window_s": 2}}}
    station = new_station(products=belt, scan={"every_s": 0}).start(old)
    station.ask("label", sample="BIN-4")
    wait_until(lambda: station.health()["seq"] > 4500, "more scans than a lot lists", 300)
    station.stop().configure(scan={"trigger": "command"}).start()
    assert station.scan()["sample"] == "BIN-4"
    station.ask("close")
    scans = [row for row in station.export() if row["sample"] == "BIN-4"]
    [lot] = [row for row in station.export("--lots") if row["sample"] == "BIN-4"]
    assert (int(lot["n_scans"]), float(lot["protein_nir_least"])) == (len(scans), pytest.approx(11))


@pytest.mark.parametrize("order", [("hub", "station"), ("station", "hub")], ids="-then-".join)
def test_either_can_be_upgraded_first_and_nothing_is_lost(
    order, old, mosquitto, new_station, new_hub, database_options, tmp_path
):
    run(*old, "keygen", cwd=tmp_path)
    rollout = {"public_keys": [str(tmp_path / "rollout.pub")]}
    station, hub = (
        new_station(mosquitto.url, rollout=rollout),
        new_hub(mosquitto.url, *database_options),
    )
    feed = {"models": ["protein.onnx"]}
    station.configure(products={"wheat": WHEAT, "feed": feed}).start(old)
    station.ask("label", product="wheat")
    programs, hub.program = {"hub": old, "station": old}, old
    where = ("--data-dir", hub.data, *database_options)
    run(*old, "user", "add", "ada", "--role", "manager", *where, input=PASSWORD)
    hub.start().serving()
    for sample in ("T1", "T2", "Łódź-3"):
        probe(station, sample, 3)
    run(*old, "correct", station.file, *CORRECTION)
    run(*old, "correct", station.file, "--seq", 5, "--product", "feed", "--why", "not wheat")
    (tmp_path / "pushed.onnx").write_bytes(toy_model(bias=0.1))
    to = ("--to", "north-mill/intake-1", "--product", "wheat", "--mqtt", mosquitto.url)
    run(*old, "push", "pushed.onnx", *to, cwd=tmp_path)
    pushed_id = station.scan()["values"]["protein"]["model"]

    def settled():
        """Use each machine's own release, as its technician would."""
        held = exports(programs["station"], station.data)
        wait_until(lambda: exports(programs["hub"], hub.source) == held, "the hub to hold all")
        return held

    def as_issued():
        page = visitor.read(certificate)
        return page[page.index("Certificate of analysis") :]

    def lists():
        return {name: visitor.get(f"/api/v1/{name}").json() for name in ("results", "lots")}

    with Visitor(hub) as visitor:
        before, journal = settled(), station.health()["journal"]
        visitor.sign_in("ada")
        certificate = visitor.post("/lots/3/certificate").headers["Location"]
        listed, sheet = lists(), as_issued()
        trace = run(*old, "trace", station.data, "00417", "--json").stdout
        for name in order:
            programs[name] = NIRMILL
            if name == "hub":
                hub.stop().program = NIRMILL
                hub.start().serving()
            else:
                station.stop().start()
            assert (settled(), lists(), as_issued()) == (before, listed, sheet)
            if name == order[0]:
                probe(station, "T4", 3)
                before, polled, listed = settled(), listed, lists()
                news = visitor.get("/api/v1/results", params={"after": polled["results"]["next"]})
                assert [item["sample"] for item in news.json()["items"]] == ["T4"] * 3
        assert "000002" in visitor.submit(
            "/lots/" + str(len(listed["lots"]["items"])) + "/certificate"
        )
    assert nirmill("trace", station.data, "00417", "--json").stdout == trace
    assert station.scan()["values"]["protein"]["model"] == pushed_id
    nirmill("rollback", *to, cwd=tmp_path)
    assert station.scan()["values"]["protein"]["model"] != pushed_id
    assert (station.alarms(), station.health()["journal"]) == ({}, journal)
    for source in (station.data, hub.source):
        assert run(*old, "export", source, check=False).returncode == 1


def test_postgresql_is_upgraded_in_one_transaction_that_keeps_the_users_own(
    old, postgresql, database_url, tmp_path
):
    folder = shutil.copytree(CHECKOUT / "tests/released/0.2.0/hub", tmp_path / "hub")
    run(*old, "migrate", folder, "--to", database_url)
    execute = partial(postgresql.execute, database=database_url.rpartition("/")[2])
    execute(
        "CREATE ROLE reports; GRANT SELECT ON report_lots TO reports;"
        "CREATE TABLE prices AS SELECT 1 AS eur; CREATE VIEW mine AS SELECT * FROM report_lots"
    )
    before = exports(old, database_url), execute("SELECT * FROM mine, prices ORDER BY id")
    dying = "from nirmill_agent.hub.store.upkeep import earlier_formats as e; import os\n"
    dying += "e.Writer.save_counters = lambda _: os.kill(os.getpid(), 9)\n"
    dying += "from nirmill.cli.main import main; main()"
    listing = ("user", "list", "--database", database_url)
    assert run(sys.executable, "-c", dying, *listing, check=False).returncode == -9
    assert exports(old, database_url) == exports(NIRMILL, database_url) == before[0]
    assert "manager" in nirmill(*listing).stdout
    after = exports(NIRMILL, database_url), execute("SELECT * FROM mine, prices ORDER BY id")
    assert after == before
    assert execute("SELECT has_table_privilege('reports', 'report_lots', 'SELECT')") == [(True,)]
    assert execute("SELECT nspname FROM pg_namespace WHERE nspname ~ 'nirmill'") == []


def test_the_installer_upgrades_a_running_mill_and_goes_back_only_if_nothing_is_stored(tmp_path):
    with booted(tmp_path) as pi:
        released = pi.copy_release(RELEASED)
        share = pi.root / "mnt" / "share"
        share.mkdir()
        Station(
            pi.root / "home/pi/intake",
            "mqtt://127.0.0.1:1883",
            data_dir="/var/lib/nirmill",
            instrument={"driver": "folder", "path": "/mnt/share", "settle_s": 0.1},
            scan={"trigger": "interval", "every_s": 0.1},
        )

        def scan_three(total):
            write_recording(share / f"{total}.csv", [11 + total / 100 + n for n in range(3)])
            wait_until(lambda: pi.health().get("seq") == total, f"{total} results")

        def assert_all_is_held(total):
            wait_until(lambda: pi.health().get("receipts") == {"hub": total}, "the hub's receipt")
            tables = (
                pi.sh(f"nirmill export /var/lib/{name}") for name in ("nirmill", "nirmill-hub")
            )
            journal, hub = (identities(csv.DictReader(io.StringIO(t.stdout))) for t in tables)
            assert (journal, len(journal)) == (hub, total)
            assert "mistyped" in pi.sh("nirmill trace /var/lib/nirmill 00417").stdout

        pi.install("/home/pi/intake", source=released)
        pi.sh(f"cp {released}/deploy/hub.env /etc/nirmill-hub; systemctl start nirmill-hub")
        scan_three(3)
        pi.as_technician(f"nirmill correct {' '.join(map(str, CORRECTION))}")
        assert_all_is_held(3)

        # This release starts, and so migrates both databases, but its station then dies.
        files = "stat --format=%i /var/lib/nirmill/journal.db /var/lib/nirmill-hub/hub.db"
        inodes = pi.sh(files).stdout
        daemon = pi.source("agent/nirmill_agent/station/daemon.py")
        sound = daemon.read_text()
        dying = '(notify("READY=1"), asyncio.get_running_loop().call_later(3, exit, 1))'
        daemon.write_text(sound.replace('notify("READY=1")', dying))
        assert "the installed version stays in use" in pi.install(check=False).stderr
        assert "upgrading /var/lib/nirmill/journal.db" in pi.sh("journalctl -u nirmill").stdout
        assert (pi.sh("nirmill --version").stdout, pi.sh(files).stdout) == ("0.2.0\n", inodes)
        scan_three(6)
        assert_all_is_held(6)
        assert pi.health()["alarms"] == []

        # This time, it first records the scans that it finds.
        write_recording(pi.root / "mnt/9.csv", [11.09, 12.09, 13.09])
        hook = "ExecStartPre=+-/bin/mv /mnt/9.csv /mnt/share"
        pi.sh(f"mkdir {DROP_IN}; printf '[Service]\\n{hook}\\n' >{DROP_IN}/test.conf")
        assert "The new version stays in use" in pi.install(check=False).stderr

        daemon.write_text(sound)
        pi.install(source=SOURCE)
        pi.sh("systemctl restart nirmill")
        assert_all_is_held(9)
        assert (
            pi.sh("ls -A /var/lib/nirmill /var/lib/nirmill-hub | grep before", False).stdout == ""
        )
        scan_three(12)
        assert_all_is_held(12)
        pi.as_technician("nirmill doctor")
