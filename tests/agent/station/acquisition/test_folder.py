"""A real station beside a bench instrument's software, which saves files when it likes."""

import os
import time
from datetime import UTC, datetime, timedelta

import pytest

from nirmill_drivers.errors import NirmillError
from tests.support.bench_driver import AXIS_NM, absorbance_of
from tests.support.station import Station, open_journal
from tests.support.tools import wait_until

WHEAT_AND_FEED = {
    "wheat": {"models": ["protein.onnx"], "limits": {"protein": {"min": 11.5}}},
    "feed": {"models": ["protein.onnx"], "limits": {"protein": {"min": 8}}},
}


def line(cells, spectrum):
    return ",".join([*cells, *(f"{value:.6f}" for value in spectrum)]) + "\n"


def table(protein, **cells):
    return line(cells, AXIS_NM) + line(map(str, cells.values()), absorbance_of(protein))


class Bench(Station):
    def __init__(self, folder, url=None, settle_s=0.1, **config):
        instrument = {"driver": "folder", "path": "share/scans", "settle_s": settle_s}
        super().__init__(folder, url, **{"instrument": instrument, "scan": {}, **config})
        self.inbox = folder / "share/scans"
        self.inbox.mkdir(parents=True)

    def save(self, name, protein, age_s=0, **cells):
        """Save a scan of ``protein``; ``cells`` are the file's other columns."""
        scratch = self.inbox / ".saving"
        scratch.write_text(table(protein, **cells))
        if age_s:
            os.utime(scratch, (time.time() - age_s,) * 2)
        scratch.replace(self.inbox / f"{name}.csv")
        # Two things that happen within one tick of the file system's clock have no order.
        time.sleep(0.03)

    def label(self, **arguments):
        self.ask("label", **arguments)
        time.sleep(0.03)

    def drop_share(self):
        self.inbox = self.inbox.rename(self.folder / "away")
        wait_until(lambda: "instrument" in self.alarms(), "the share to be missed")

    def restore_share(self):
        self.inbox = self.inbox.rename(self.folder / "share/scans")

    def results(self, count):
        """Wait for ``count`` results, and return each as (sample, product, protein, decision)."""
        self.wait_for(lambda health: health["seq"] >= count, f"{count} results")
        return [
            (
                it["sample"],
                it["product"],
                round(it["values"]["protein"]["value"], 2),
                it["decision"],
            )
            for it in self.messages()
        ]


@pytest.fixture
def bench(tmp_path):
    made = []

    def make(*arguments, **config):
        made.append(Bench(tmp_path / "station", *arguments, **config))
        return made[-1]

    yield make
    for station in made:
        station.kill()


@pytest.mark.parametrize("files_have_ids", [True, False])
def test_trucks_scanned_while_the_share_was_away_keep_their_own_results(bench, files_have_ids):
    station = bench().start()
    station.drop_share()
    for number, protein in [(1, 17.6), (2, 9.2), (3, 12)]:
        if number > 1 or not files_have_ids:
            station.label(sample=f"TRUCK-{number}", tags={"ticket": str(number)})
        ids = {"sample": f"TRUCK-{number}"} if files_have_ids else {}
        station.save(f"scan{number}", protein, **ids)
    station.kill().start().restore_share()
    assert station.results(3) == [
        ("TRUCK-1", "wheat", 17.6, "pass"),
        ("TRUCK-2", "wheat", 9.2, "fail"),
        ("TRUCK-3", "wheat", 12, "pass"),
    ]
    assert station.messages()[1]["tags"] == {"ticket": "2"}


def test_files_of_unknown_order_get_no_entered_id_and_no_pass(bench):
    station = bench().start()
    station.drop_share()
    for number in (1, 2):
        station.label(sample=f"TRUCK-{number}")
        station.save(f"scan {number}", 12 + number)
    with open_journal(station.stop().data) as journal:
        pit = journal.store.recall("pit")
        journal.store.save(pit=pit | {"touched": pit["touched"] | {"boot": "an earlier one"}})
    station.restore_share()
    assert [each[::3] for each in station.start().results(2)] == [
        ("scan 1", "outlier"),
        ("scan 2", "outlier"),
    ]
    assert station.health()["lost_id"]["sample"] == "TRUCK-2"


@pytest.mark.parametrize("second", ["second", "first"])
def test_rows_of_unknown_order_get_no_entered_id_and_no_pass(bench, second):
    station = bench().start()
    station.drop_share()
    station.save("day", 17.6, sample="first")
    station.label(sample="TRUCK-2")
    with (station.inbox / "day.csv").open("a") as day:
        day.write(line([second], absorbance_of(13)))
    station.restore_share()
    assert station.results(2)[0] == ("first", "wheat", 17.6, "outlier")
    assert "TRUCK-2 was entered" in station.messages()[0]["reasons"][0]
    health = station.health()
    assert (health["sample"], health["lost_id"]["sample"]) == (None, "TRUCK-2")


def test_of_a_file_that_was_there_only_the_last_sample_is_recent(bench):
    station = bench()
    rows = [line([name], absorbance_of(p)) for name, p in [("A", 12), ("B", 13), ("B", 13.1)]]
    (station.inbox / "day.csv").write_text("".join([line(["sample"], AXIS_NM), *rows]))
    station.start().results(3)
    assert [it.get("history") for it in station.messages()] == [True, None, None]


def test_files_saved_in_an_outage_make_the_lot_of_the_id_that_held(bench):
    wheat = {"models": ["protein.onnx"], "lot": {"scans": 2, "max_scans": 2}}
    station = bench(products={"wheat": wheat}).start()
    station.drop_share()
    for truck, protein in [("T1", 12), ("T2", 9)]:
        station.label(sample=truck, tags={"ticket": truck})
        for probe in range(2):
            station.save(f"scan {protein} {probe}", protein + probe / 10)
    station.restore_share()
    station.results(4)
    lots = [(lot["sample"], lot["scans"], lot["tags"]) for lot in station.messages("lots")]
    assert lots == [("T1", [1, 2], {"ticket": "T1"}), ("T2", [3, 4], {"ticket": "T2"})]


def test_a_files_own_id_wins_and_gives_no_pass_if_another_was_entered(bench):
    station = bench().start()
    for protein, own, entered in [(17.6, "TRUCK-1", "TRUCK-2"), (13, "Sample 7", "TRUCK-3")]:
        station.ask("label", sample=entered)
        station.save(own, protein, sample=own)
    station.label(sample="TRUCK-5")
    station.save("TRUCK-4", 14)
    assert station.results(3) == [
        ("TRUCK-1", "wheat", 17.6, "outlier"),
        ("Sample 7", "wheat", 13, "outlier"),
        ("TRUCK-4", "wheat", 14, "outlier"),
    ]
    assert station.health()["lost_id"]["sample"] == "TRUCK-5"
    ignoring = {"driver": "folder", "path": "share/scans", "settle_s": 0.1, "ignore": ["sample"]}
    station.stop().configure(instrument=ignoring).start().label(sample="TRUCK-6")
    station.save("eight", 12, sample="Sample 8")
    assert station.results(4)[3] == ("TRUCK-6", "wheat", 12, "pass")


def test_a_scan_command_never_names_yesterdays_file(bench):
    station = bench(scan={"trigger": "command"})
    station.save("yesterday", 17.6, age_s=86_400)
    with pytest.raises(NirmillError, match="no new scan"):
        station.start().scan(sample="TRUCK-2")
    station.save("older", 16, age_s=86_400)
    station.save("today", 9.2)
    assert station.scan(sample="TRUCK-2")["decision"] == "fail"
    station.save("one", 12)
    station.save("two", 13)
    assert "several new files" in station.scan(sample="TRUCK-3")["reasons"][0]
    assert [(sample, protein) for sample, _, protein, _ in station.results(5)] == [
        ("yesterday", 17.6),
        ("older", 16),
        ("TRUCK-2", 9.2),
        ("one", 12),
        ("TRUCK-3", 13),
    ]


def test_a_scan_has_the_product_that_held_when_it_was_saved_or_that_its_file_states(bench):
    station = bench(products=WHEAT_AND_FEED, settle_s=1).start()
    station.save("a", 10.1, sample="a", product="Feed", supplier="Acme", operator="B")
    station.ask("label", product="wheat")
    station.save("b", 10.2)
    station.ask("label", product="feed")
    station.save("c", 10.3)
    station.save("d", 12.4, sample="d", product="wheat")
    station.save("e", 10.5, sample="e", product="barley")
    station.save(
        "f", 10.6, sample="f", time=f"{datetime.now() - timedelta(seconds=70):%Y-%m-%d %H:%M:%S}"
    )
    station.save(
        "g", 10.7, sample="g", time=f"{datetime.now() + timedelta(hours=2):%Y-%m-%d %H:%M:%S}"
    )
    assert station.results(7) == [
        ("a", "feed", 10.1, "pass"),
        ("b", "wheat", 10.2, "fail"),
        ("c", "feed", 10.3, "pass"),
        ("d", "wheat", 12.4, "outlier"),
        ("e", "feed", 10.5, "outlier"),
        ("f", "feed", 10.6, "outlier"),
        ("g", "feed", 10.7, "outlier"),
    ]
    first, _, _, *doubted = station.messages()
    assert first["tags"] == {"supplier": "Acme"}
    causes = ["but feed was selected", "barley", "unknown whether", "time zone"]
    assert all(cause in it["reasons"][0] for cause, it in zip(causes, doubted, strict=True))


def test_old_files_are_history_with_their_own_time_and_harvest(bench, mosquitto, subscriber):
    station = bench(mosquitto.url)
    station.save("by its stamp", 17, age_s=400 * 86_400)
    station.save("by its column", 16, sample="by its column", time="2019-08-14T10:15:30Z")
    station.start().ask("label", sample="TRUCK-9")
    station.results(2)
    station.save("copied in", 15, age_s=3600)
    station.save("new", 9)
    results = subscriber.wait_for("result", 4)
    assert {(it["sample"], it.get("history"), it["replayed"]) for it in results} == {
        ("by its stamp", True, True),
        ("by its column", True, True),
        ("copied in", True, True),
        ("TRUCK-9", None, False),
    }
    assert [it["sample"] for it in subscriber.wait_for("latest")] == ["TRUCK-9"]
    stamped, dated, *_ = station.messages()
    age = datetime.now(UTC) - datetime.fromisoformat(stamped["time"])
    assert age.days == 400
    assert (dated["time"], dated["harvest"]) == ("2019-08-14T10:15:30.000Z", "2019")


def test_a_writer_that_stalls_gives_one_whole_result_under_the_id_of_its_start(bench):
    station = bench().start()
    by_rows = table(12.5, sample="A")
    by_lines = "".join(map("{:.1f},{:.6f}\n".format, AXIS_NM, absorbance_of(13.5)))
    station.ask("label", sample="A")
    cuts = [("rows", by_rows, -7), ("lines", by_lines, 16 * 50), ("cells", table(14), -300)]
    for name, text, cut in cuts:
        (station.inbox / f"{name}.csv").write_text(text[:cut])
    wait_until(lambda: "unfinished" in station.alarms().get("folder", ""))
    station.ask("label", sample="B")
    assert station.health()["seq"] == 0
    for count, (name, text, cut) in enumerate(cuts, 1):
        with (station.inbox / f"{name}.csv").open("a") as file:
            file.write(text[cut:])
        station.wait_for(lambda health, count=count: health["seq"] == count)
    station.save("last", 9)
    found = [(sample, protein) for sample, _, protein, _ in station.results(4)]
    assert found == [("A", 12.5), ("lines", 13.5), ("cells", 14), ("B", 9)]
    assert station.alarms() == {}


def test_a_day_file_gives_its_rows_while_it_grows_and_an_overwritten_file_each_version(bench):
    station = bench(settle_s=2).start()
    (day := station.inbox / "day.csv").write_text(line(["sample"], AXIS_NM))
    saved = []
    while station.health()["seq"] < 4:
        assert len(saved) < 200, "nothing came while the files kept changing"
        saved += [10 + len(saved) / 100, 14 + len(saved) / 100]
        with day.open("a") as file:
            file.write(line([f"row {len(saved)}"], absorbance_of(saved[-2])))
        (station.inbox / "last.csv").write_text(table(saved[-1]))
        # An id makes the station look, so this test does not depend on the machine's load.
        station.ask("label", product="wheat")
        time.sleep(0.6)
    found = [protein for _, _, protein, _ in station.results(len(saved))]
    assert sorted(found) == pytest.approx(sorted(saved))


def test_overwriting_that_the_station_could_not_follow_raises_an_alarm(bench):
    station = bench().start()
    for step in range(3000):
        station.save("last", 10 + step / 100)
        if "scans may be lost" in station.alarms().get("folder", ""):
            return
    pytest.fail("there was no alarm")


def test_an_unreadable_subfolder_stops_nothing(bench):
    station = bench()
    # Root may open any folder, but nobody can follow a name that is too long.
    below = os.open(station.inbox, os.O_RDONLY)
    for _ in range(20):
        os.mkdir("x" * 250, dir_fd=below)
        below, above = os.open("x" * 250, os.O_RDONLY, dir_fd=below), below
        os.close(above)
    os.close(below)
    (station.inbox / "System Volume Information").mkdir(mode=0)
    station.start().save("zebra", 12)
    assert station.results(1) == [("zebra", "wheat", 12, "pass")]
    assert station.alarms() == {}
    assert "Passed over" in station.log.read_text()


def test_files_that_name_no_instrument_take_the_configured_serial(bench):
    watching = {"driver": "folder", "path": "share/scans", "settle_s": 0.1}
    station = bench(instrument=watching | {"serial": "B-7"}).start()
    station.save("one", 12)
    station.save("two", 13, sample="T2", instrument="C-8")
    station.results(2)
    assert [it["instrument"]["serial"] for it in station.messages()] == ["B-7", "C-8"]
    station.stop().configure(instrument=watching).start()
    assert station.health()["instrument"]["serial"] == "C-8"
