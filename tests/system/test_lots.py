"""Lots and grades on a real station, with a real broker."""

import jsonschema
import pytest

from nirmill_agent.schemas import schema_of
from nirmill_drivers.errors import NirmillError
from tests.support.cli import rows
from tests.support.intake import WHEAT, intake, probe, write_probes
from tests.support.tools import wait_until


def lots_of(station):
    return station.export("--lots")


def test_a_trucks_probes_make_one_graded_lot(mosquitto, new_station, subscriber, command):
    station = intake(new_station(mosquitto.url), [14, 14.2, 13.8, 12])
    command(
        "label", station.file, "--sample", "T7", "--tag", "supplier=Acme", "--tag", "tonnes=27.5"
    )
    results = [station.scan() for _ in range(4)]
    assert [(each["sample"], each["lot"]["advice"]) for each in results] == [
        ("T7", "probe 2 of 3"),
        ("T7", "probe 3 of 3"),
        ("T7", "the lot is closed"),
        ("00004", "probe 2 of 3"),
    ]
    assert not any("bin" in each for each in results)
    [lot] = subscriber.wait_for("lot")
    jsonschema.validate(lot, schema_of("lot"))
    assert (lot["sample"], lot["scans"], lot["closed_by"]) == ("T7", [1, 2, 3], "complete")
    assert (lot["decision"], lot["grade"], lot["bin"]) == ("pass", "A", 1)
    assert lot["tags"] == {"supplier": "Acme", "tonnes": "27.5"}
    assert lot["values"]["protein"]["value"] == pytest.approx(14)
    assert lot["values"]["gluten"]["value"] == pytest.approx(33)
    assert "seq" not in lot, "a consumer of results must not take it for one"
    [row] = lots_of(station)
    assert (row["sample"], row["decision"], row["grade"]) == ("T7", "pass", "A")
    traced = command("trace", station.data, "T7").stdout
    assert "A, bin 1" in traced
    assert "from its scans agrees" in traced


def test_a_lot_closes_on_the_next_id_on_command_and_on_a_time_out(
    mosquitto, new_station, subscriber, command
):
    station = intake(new_station(mosquitto.url), [14], lot={"scans": 3, "timeout_s": 3})
    station.scan(sample="T1")
    station.ask("label", sample="T2")
    assert station.scan()["sample"] == "T2"
    with pytest.raises(NirmillError, match="the open lot is T2"):
        station.ask("close", sample="T1")
    assert "inconclusive" in command("close", station.file).stdout
    station.scan(sample="T3")
    lots = subscriber.wait_for("lot", 3)
    assert [(lot["sample"], lot["closed_by"]) for lot in lots] == [
        ("T1", "next_id"),
        ("T2", "command"),
        ("T3", "timeout"),
    ]
    assert {(lot["complete"], lot["decision"]) for lot in lots} == {(False, "inconclusive")}
    assert station.scan()["sample"] != "T3", "a closed lot's id must not land on the next truck"


def test_an_open_lot_survives_a_kill(new_station):
    station = intake(new_station(), [14])
    station.scan(sample="T7", tags={"ticket": "00417"})
    station.scan()
    station.kill()
    assert station.start().health()["lot"]["advice"] == "probe 3 of 3"
    assert station.scan()["lot"]["average"]["grade"] == "A"
    [row] = lots_of(station)
    assert (row["sample"], row["revision"], row["complete"]) == ("T7", "1", "true")


def newest_revisions(subscriber, count):
    return {(lot["sample"], lot["product"]): lot for lot in subscriber.wait_for("lot", count)}


def test_a_corrected_id_revises_both_lots(mosquitto, new_station, subscriber):
    station = intake(new_station(mosquitto.url), [14])
    probe(station, "T7", 2)
    probe(station, "T77", 1)
    probe(station, "T8", 1)
    station.ask("correct", seq=3, sample="T7", by="shift lead", why="mistyped")
    lots = newest_revisions(subscriber, 4)
    mended, void = lots["T7", "wheat"], lots["T77", "wheat"]
    assert (mended["revision"], mended["scans"], mended["decision"]) == (2, [1, 2, 3], "pass")
    assert (void["revision"], void["scans"], void["decision"]) == (2, [], "invalid")
    assert mended["replayed"], "a revision must not work a gate"
    assert "mistyped" in mended["revised"]
    assert station.health()["lot"]["sample"] == "T8"


def test_files_make_lots_with_tags_from_their_columns(mosquitto, new_station, subscriber):
    station = new_station(mosquitto.url, products={"wheat": WHEAT}, scan={"every_s": 0.05})
    (station.folder / "in").mkdir()
    station.configure(instrument={"driver": "folder", "path": "in", "settle_s": 0.1}).start()
    station.wait_for(lambda health: health["scanning"])
    loads = [("T1", 14, "Acme"), ("T2", 12, "Baker")]
    write_probes(station.folder / "in" / "day.csv", [load for load in loads for _ in range(3)])
    lots = subscriber.wait_for("lot", 2)
    assert [(lot["sample"], lot["grade"], lot["tags"], lot["replayed"]) for lot in lots] == [
        ("T1", "A", {"supplier": "Acme"}, False),
        ("T2", "B", {"supplier": "Baker"}, False),
    ]


def test_predict_by_sample_does_the_stations_sum(mosquitto, new_station, subscriber, command):
    station = intake(new_station(mosquitto.url), [14, 14.2, 13.9])
    probe(station, "T7", 3)
    [lot] = subscriber.wait_for("lot")
    write_probes(file := station.folder / "t7.csv", [("T7", p, "") for p in (14, 14.2, 13.9)])
    [row] = rows(command("predict", station.folder / "protein.onnx", file, "--by-sample"))
    part = lot["values"]["protein"]
    assert [float(row[f"protein{end}"]) for end in ("", "_low", "_high", "_spread")] == (
        pytest.approx([part[key] for key in ("value", "low", "high", "spread")])
    )


def test_a_stream_keeps_its_id_through_a_kill_and_closes_with_its_totals(
    mosquitto, new_station, subscriber
):
    station = intake(
        new_station(mosquitto.url), [14, 14, 8, 14], lot={"window_s": 600, "hold_s": 600}
    )
    station.ask("label", sample="BIN-4")
    averages = [station.scan()["lot"]["average"] for _ in range(3)]
    assert [round(each["values"]["protein"]["value"]) for each in averages] == [14, 14, 12]
    running = subscriber.wait_for("lot", 2)
    assert [(lot["closed_by"], lot["decision"]) for lot in running] == [
        (None, "pass"),
        (None, "inconclusive"),
    ]
    station.kill()
    assert station.start().scan()["sample"] == "BIN-4"
    station.ask("label", sample="BIN-5")
    closed = wait_until(lambda: [lot for lot in subscriber.wait_for("lot") if lot["closed_by"]])[0]
    assert (closed["id"], closed["scans"]) == (running[0]["id"], [1, 2, 3, 4])
    part = closed["values"]["protein"]
    assert [part[key] for key in ("value", "least", "most")] == pytest.approx([12.5, 8, 14])
    assert closed["stream"]["scans"] == 4
